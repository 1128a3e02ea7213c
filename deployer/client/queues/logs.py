"""`logs`: the lines of all hosts."""

import time
from collections.abc import Iterator, Sequence

from deployer.client.queues.line import Line, open_lines, side_by_side
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues import Message

_POLL_SECONDS = 0.3


def read(project: Project, progress: Progress, sources: Sequence[str], last: int, follow: bool) -> Iterator[Message]:
    """Each has its `host`, and either `source` and `text`, or a `problem`. The others outlast a host that fails."""

    def fetch(line: Line) -> Message:
        try:
            return dict(line.answer() if is_first else line.call("logs:more"))
        except Failure as failure:
            return {"lines": [], "problems": [failure.message], "ended": True}

    with open_lines(project, progress, "logs:begin", sources=sources, last=last, follow=follow) as lines:
        is_first = True
        while lines and (is_first or follow):
            time.sleep(0 if is_first else _POLL_SECONDS)
            answers = dict(zip(lines, side_by_side(fetch, lines), strict=True))
            for line, answer in answers.items():
                yield from ({"host": line.host, "problem": problem} for problem in answer["problems"])
                yield from ({"host": line.host, **entry} for entry in answer["lines"])
            lines, is_first = [line for line in lines if "ended" not in answers[line]], False
