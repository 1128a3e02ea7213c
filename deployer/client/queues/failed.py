"""The failed jobs of all hosts. A store that several share is used through the first of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from deployer.client.queues import words
from deployer.client.queues.line import HostFailure, Line, open_lines
from deployer.client.queues.snapshot import store_from
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.events import Waiting
from deployer.protocol.failure import Failure
from deployer.protocol.queues import Message

_BATCH = 200
_PROGRESS_EVERY = 5 * _BATCH
_SEARCH_SECONDS = 600


class FailedJobs:
    """A filter has the keys `queue`, `job` and `error`."""

    def __init__(self, lines: Sequence[Line], progress: Progress) -> None:
        self._lines, self._progress = lines, progress
        self.horizon_errors: dict[str, str] = {}  # Why changed jobs may still be on a host's dashboard.

    def newest(self, limit: int, filter: Message) -> list[Message]:
        return sorted(self._gather("list", limit=limit, **filter), key=lambda job: job["age"])[:limit]

    def groups(self, filter: Message) -> list[Message]:
        return sorted(self._gather("groups", **filter), key=lambda group: -group["count"])

    def show(self, id: str) -> Message:
        line = next(line for line, ids in self.locate([id]).items() if ids)
        return {"host": line.host, **line.ask_app("failed:show", id=id)}

    def matching(self, filter: Message) -> dict[Line, list[str]]:
        return {line: line.ask_app("failed:ids", seconds=_SEARCH_SECONDS, **filter) for line in self._lines}

    def locate(self, ids: Sequence[str]) -> dict[Line, list[str]]:
        """Each id must be in exactly one store, or nothing is done to any."""
        found = {line: line.ask_app("failed:known", ids=list(dict.fromkeys(ids))) for line in self._lines}
        counts = {id: sum(id in known for known in found.values()) for id in ids}
        if unknown := [id for id, count in counts.items() if not count]:
            raise Failure(
                f"No failed job has the id {words.some(unknown)}. Nothing was changed.", "See `invoke failed`."
            )
        if repeated := [id for id, count in counts.items() if count > 1]:
            raise Failure(f"Several hosts have a failed job with the id {words.some(repeated)}.", "Add --only HOST.")
        return found

    def act(self, action: str, chosen: dict[Line, list[str]]) -> list[Message]:
        """`retry` or `forget`. Each job's result has its `error`, if any."""
        results: list[Message] = []
        for line, ids in chosen.items():
            for first in range(0, len(ids), _BATCH):
                if first and not first % _PROGRESS_EVERY:
                    self._progress.event(line.host, Waiting(f"{first:,} of {len(ids):,} jobs"))
                answers = self._change(line, action, ids=ids[first : first + _BATCH])
                results += [{"host": line.host, **answer} for answer in answers]
        return results

    def count(self, hours: float | None) -> int:
        """Those older than so many hours, or all."""
        return sum(line.ask_app("failed:count", seconds=_SEARCH_SECONDS, hours=hours) for line in self._lines)

    def delete(self, hours: float | None) -> int:
        return sum(self._change(line, "delete", hours=hours) for line in self._lines)

    def _change(self, line: Line, action: str, **arguments: object) -> Any:
        answer = line.ask_app(f"failed:{action}", seconds=_SEARCH_SECONDS, **arguments)
        if answer["horizon"]["error"] is not None:
            self.horizon_errors[line.host] = answer["horizon"]["error"]
        return answer["result"]

    def _gather(self, question: str, **arguments: object) -> list[Message]:
        answers = {
            line: line.ask_app(f"failed:{question}", seconds=_SEARCH_SECONDS, **arguments) for line in self._lines
        }
        return [{"host": line.host, **job} for line, jobs in answers.items() for job in jobs]


@contextmanager
def failed_jobs(project: Project, progress: Progress) -> Iterator[FailedJobs]:
    with open_lines(project, progress, "desk:ask_app", question="stores:failed") as lines:
        keepers: dict[str, Line] = {}
        for line in lines:
            store = store_from(line.host, line.answer())
            if not store.is_readable:
                why = store.error or (f"there is no table {store.table}" if store.missing else "the app keeps none")
                raise HostFailure(line.host, f"Could not read the failed jobs: {why}.", "See `invoke doctor`.")
            keepers.setdefault(store.id, line)
        yield FailedJobs(list(keepers.values()), progress)
