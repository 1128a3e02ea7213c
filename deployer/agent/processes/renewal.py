"""A restart without a deploy: the processes that run now count as old, and the usual proof replaces them."""

from __future__ import annotations

import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Sequence

from ...protocol.failure import Failure
from ..php import workers as php
from . import jobs, kinds, privileges, procfs, restart
from .census import UNKNOWN, Observation, Worker
from .judge import Limits, Row
from .proof import Proof
from .slots import is_called

if TYPE_CHECKING:
    from ..context import Context

_HORIZON = (*kinds.HORIZON_PARENTS, kinds.HORIZON_WORKER)
# With --force: what a job gets when nothing limits it, and what any process gets to leave once it is free.
_JOB_SECONDS, _LEAVING_SECONDS = 60, 3


def pool_names(observation: Observation) -> list[str]:
    loose = {worker.kind.command for worker in observation.workers if not (worker.slot or worker.kind.is_child)}
    return sorted(loose | {slot.group for slot in observation.slots})


class Renewal(Proof):
    def __init__(self, context: Context, live: str, pool: str | None, force: bool) -> None:
        self._pool, self._force = pool, force
        self._has_horizon = False
        self._outgoing: dict[tuple[int, int], str | None] | None = None  # Each one's real release.
        self._job_deadlines: dict[tuple[int, int], dict[str, float] | None] = {}
        self._spared: dict[tuple[int, int], float] = {}
        self._killed: set[tuple[int, int]] = set()
        self._workers_seen_at = time.time()
        if pool:  # What the settings ask of the whole host says nothing of one pool.
            context.config.workers.expect = None
            context.config.workers.mode = "none" if context.config.workers.mode == "none" else "auto"
        super().__init__(context, live, ())

    def look(self) -> Observation:
        seen = self._chosen(super().look())
        if self._outgoing is None:
            self._outgoing = {worker.process.key: worker.release for worker in seen.workers}
        workers = []
        for worker in seen.workers:
            parent = seen.table.get(worker.process.parent)
            if worker.kind.is_child and parent and parent.key in self._outgoing:
                self._outgoing.setdefault(worker.process.key, worker.release)
            is_outgoing = worker.process.key in self._outgoing and worker.release == self.target
            workers.append(worker._replace(release=None) if is_outgoing and worker.basis != UNKNOWN else worker)
        return seen._replace(workers=workers)

    def _chosen(self, seen: Observation) -> Observation:
        """Horizon restarts as a whole, whichever of its pools is named."""
        if not self._pool:
            return seen
        wanted = [self._pool]
        slots = [slot for slot in seen.slots if is_called(wanted, slot.launch.invocation, slot)]
        named = [
            worker
            for worker in seen.workers
            if is_called(wanted, worker.invocation, worker.slot)
            or self._pool in (worker.pool, worker.kind.is_child and worker.pool.partition(":")[2])
        ]
        self._has_horizon |= any(
            kind in _HORIZON for kind in [each.kind for each in named] + [each.kind for each in slots]
        )
        workers = [each for each in seen.workers if each in named or (self._has_horizon and each.kind in _HORIZON)]
        slots = [slot for slot in seen.slots if slot in slots or (self._has_horizon and slot.kind is kinds.HORIZON)]
        return seen._replace(workers=workers, slots=slots)

    def begin(self, second: int, is_partial: bool) -> str:
        """The stamp reaches every worker that shares the cache, so a part of them is signalled where we may."""
        old = self.old(self.first)
        takes_stamp = any(worker.kind.restart == kinds.STAMP for worker in old)
        is_stamped = not is_partial or (takes_stamp and not self.can_signal_all())
        if is_stamped and is_partial:
            self.context.note("We may not signal these workers, so `queue:restart` restarts the others too.")
        if self._force:
            self._job_deadlines = {worker.process.key: self._deadlines_of(worker) for worker in old}
        how = self.restart(second if is_stamped else None)
        if old:
            return how
        return "starting those that are down" if self.finds_any else "nothing to restart on this host"

    def reported_rows(self) -> list[Row]:
        real = self._outgoing or {}
        return [
            row._replace(worker=row.worker._replace(release=real[row.worker.process.key]))
            if row.worker and row.worker.process.key in real
            else row
            for row in self.rows
        ]

    def limits(self) -> Limits:
        limits = super().limits()
        if not self._force:
            return limits
        latest = max((self._hangs_after(worker, None) for worker in self.old(self.first)), default=0)
        return limits._replace(drain=max(0, latest - self.first.at) + limits.start)

    def busy(self, observation: Observation) -> dict[int, str]:
        excuses = super().busy(observation)
        old = self.old(observation) if self._force else []
        if any(worker.kind is kinds.HORIZON_WORKER for worker in old):
            self._workers_seen_at = observation.at
        for worker in old:
            app = jobs.app_of(self.context, worker)
            held = self._reservations.of(app, jobs.feed_of(app, worker))
            excuses.setdefault(worker.process.pid, "is killed if it does not leave")
            key, due = worker.process.key, self._hangs_after(worker, held)
            # One whose job has just ended still needs a moment to leave.
            self._spared[key] = max(self._spared.get(key, 0), min(due, observation.at + _LEAVING_SECONDS))
            if observation.at > max(due, self._spared[key]) and key not in self._killed:
                self._kill(worker, held, observation)
        return excuses

    def _allowance(self, worker: Worker) -> float:
        own = worker.invocation.timeout if worker.kind.takes_jobs else 0
        stop_timeout = min(worker.slot.stop_timeout, _JOB_SECONDS) if worker.slot and not worker.kind.is_known else 0
        return self.context.config.workers.drain_timeout or own or stop_timeout or _JOB_SECONDS

    def _deadlines_of(self, worker: Worker) -> dict[str, float] | None:
        """When each job that it may hold has outlasted its timeout. None when its queue cannot tell."""
        app = jobs.app_of(self.context, worker)
        feed, limit = jobs.feed_of(app, worker), self.context.config.workers.drain_timeout
        with suppress(Failure):
            running = php.running(app, feed.connection, feed.queues) if feed.queues else None
            if running is not None:
                return {
                    job.id: time.time() - job.seconds + (limit or job.timeout or self._allowance(worker))
                    for job in running
                }
        return None

    def _hangs_after(self, worker: Worker, held: jobs.Jobs) -> float:
        """A worker hangs once it has had a poll in which to leave, and no job of its may still be within its time."""
        began, known = self.first.at, self._job_deadlines.get(worker.process.key)
        if worker.kind in kinds.HORIZON_PARENTS:
            return max(began, self._workers_seen_at) + 5 * _LEAVING_SECONDS
        allowance = self._allowance(worker)
        if known is None:
            return max(began, worker.process.started) + allowance + _LEAVING_SECONDS
        feed = jobs.feed_of(jobs.app_of(self.context, worker), worker)
        deadlines = [deadline for job, deadline in known.items() if held is None or job in held]
        # One that does not hear the stamp may have taken another job since.
        if held is None or (held.keys() - known.keys() and not self._restart.has_told(worker)):
            deadlines.append(began + allowance)
        # A job that has outlasted retry_after is no longer listed.
        deadlines.append(began + allowance - (feed.retry_after or allowance))
        return max([began + feed.longest_poll(worker.invocation), *deadlines]) + _LEAVING_SECONDS

    def _kill(self, worker: Worker, held: jobs.Jobs, observation: Observation) -> None:
        self._killed.add(worker.process.key)
        pid, known = worker.process.pid, self._job_deadlines.get(worker.process.key) or {}
        holds = _what_it_holds(held if held is None else [held[job] for job in held if job in known or not known])
        self.context.note(f"Killing {worker.pool} (pid {pid}), which hangs.{holds if worker.kind.takes_jobs else ''}")
        if not restart.send(worker, signal.SIGKILL):
            self.context.note(f"We may not kill pid {pid}, which runs as {worker.user}. Run: sudo kill -KILL {pid}")
            return
        # They would go on with its job, and hold its locks and ports.
        for process in filter(procfs.again, procfs.descendants(worker.process, observation.table)):
            privileges.send(process, signal.SIGKILL)


def _what_it_holds(names: Sequence[str] | None) -> str:
    if names is None:
        return " Its queue cannot say which job it holds."
    if not names:
        return " Its queues have no reserved job."
    candidates = " or ".join(sorted(set(names)))
    return f" It may hold {candidates}, which is tried again after `retry_after` if it has tries left."
