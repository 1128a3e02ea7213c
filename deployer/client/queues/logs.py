"""`logs`: the lines of all hosts."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from deployer.client.hosts import HostFailure, Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.queues.logs import ReadLogs, ReadNewLogLines

_POLL_SECONDS = 0.3


@dataclass(frozen=True)
class Line:
    host: str
    source: str
    text: str


@dataclass(frozen=True)
class Unread:
    host: str
    problem: str


def read(
    project: Project, progress: Progress, sources: Sequence[str], last: int, follow: bool
) -> Iterator[Line | Unread]:
    """The others outlast a host that fails."""
    with Hosts(project, progress) as hosts:
        calls = hosts.start(ReadLogs(list(sources), last, follow))
        while calls:
            for name, answer in hosts.wait(calls).items():
                if isinstance(answer, HostFailure):
                    del calls[name]
                    yield Unread(name, answer.message)
                else:
                    yield from (Unread(name, problem) for problem in answer.problems)
                    yield from (Line(name, line.source, line.text) for line in answer.lines)
            if not follow:
                return
            time.sleep(_POLL_SECONDS)
            calls = {host.name: host.start(ReadNewLogLines()) for host in hosts.each if host.name in calls}
