"""The failed jobs of all hosts. A store that several share is used through the first of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from deployer.client.hosts import Host, HostFailure, Hosts
from deployer.client.queues import words
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.calls import Request
from deployer.protocol.events import Waiting
from deployer.protocol.failure import Failure, Problem
from deployer.protocol.queues import failed
from deployer.protocol.queues.snapshot import FailedJob

T = TypeVar("T")
_BATCH = 1000


class FailedJobs:
    """Each job comes with the name of the host that keeps it."""

    def __init__(self, hosts: Sequence[Host], progress: Progress) -> None:
        self._hosts, self._progress = hosts, progress
        self.horizon_errors: dict[str, str] = {}  # Why changed jobs may still be on a host's dashboard.

    def newest(self, limit: int, filter: failed.Filter) -> list[tuple[str, FailedJob]]:
        return sorted(self._gather(failed.ListFailed(filter, limit)), key=lambda found: found[1].age)[:limit]

    def groups(self, filter: failed.Filter) -> list[tuple[str, failed.FailedGroup]]:
        return sorted(self._gather(failed.GroupFailed(filter)), key=lambda found: -found[1].count)

    def show(self, id: str) -> tuple[str, failed.FailedDetails]:
        host = next(host for host, ids in self.locate([id]).items() if ids)
        return host.name, host.call(failed.ShowFailed(id))

    def matching(self, filter: failed.Filter) -> dict[Host, list[str]]:
        return {host: host.call(failed.ListFailedIds(filter)) for host in self._hosts}

    def locate(self, ids: Sequence[str]) -> dict[Host, list[str]]:
        """Each id must be in exactly one store, or nothing is done to any."""
        found = {host: host.call(failed.FindFailedIds(list(dict.fromkeys(ids)))) for host in self._hosts}
        counts = {id: sum(id in known for known in found.values()) for id in ids}
        if unknown := [id for id, count in counts.items() if not count]:
            raise Failure(
                f"No failed job has the id {words.some(unknown)}. Nothing was changed.", "See `invoke failed`."
            )
        if repeated := [id for id, count in counts.items() if count > 1]:
            raise Failure(f"Several hosts have a failed job with the id {words.some(repeated)}.", "Add --only HOST.")
        return found

    def act(
        self, action: type[failed.RetryFailed | failed.ForgetFailed], chosen: dict[Host, list[str]]
    ) -> tuple[list[str], list[tuple[str, failed.JobError]]]:
        """The ids that it was done to, and why it was not done to the others."""
        done, errors = list[str](), []
        for host, ids in chosen.items():
            left: dict[str, failed.JobError] = {}
            for first in range(0, len(ids), _BATCH):
                if first:
                    self._progress.event(host.name, Waiting(f"{first:,} of {len(ids):,} jobs"))
                left |= {job.id: job for job in self._change(host, action(ids[first : first + _BATCH])).errors}
            done += [id for id in ids if id not in left]
            errors += [(host.name, job) for job in left.values()]
        return done, errors

    def count(self, hours: float | None) -> int:
        """Those older than so many hours, or all."""
        return sum(host.call(failed.CountFailed(hours)) for host in self._hosts)

    def delete(self, hours: float | None) -> int:
        return sum(self._change(host, failed.DeleteFailed(hours)).deleted for host in self._hosts)

    def _change(self, host: Host, request: Request[failed.Changes]) -> failed.Changes:
        changes = host.call(request)
        if changes.horizon_error is not None:
            self.horizon_errors[host.name] = changes.horizon_error
        return changes

    def _gather(self, request: Request[list[T]]) -> list[tuple[str, T]]:
        return [(host.name, job) for host in self._hosts for job in host.call(request)]


@contextmanager
def failed_jobs(project: Project, progress: Progress) -> Iterator[FailedJobs]:
    with Hosts(project, progress) as hosts:
        stores, keepers = hosts.call(failed.FindFailedStore()), dict[str, Host]()
        for host in hosts.each:
            store = stores[host.name]
            if not store.is_readable:
                why = store.error or (f"there is no table {store.table}" if store.missing else "the app keeps none")
                raise HostFailure(host.name, Problem(f"Could not read the failed jobs: {why}.", "See `invoke doctor`."))
            keepers.setdefault(store.id, host)
        yield FailedJobs(list(keepers.values()), progress)
