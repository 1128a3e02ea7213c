"""Horizon: ending an old master without cutting a job short, and what a new one should be running."""

from __future__ import annotations

import signal
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Sequence

from ...protocol.failure import Failure
from ..app import App
from ..php import horizon as php
from . import jobs, kinds, privileges, procfs, restart
from .census import Worker
from .judge import DOUBT, FAIL, WAIT, Verdicts
from .kinds import Invocation

if TYPE_CHECKING:
    from ..context import Context

_RECORD_SECONDS = 0.5
# A master loads its plan on its first turn, a second after it starts.
_PLAN_SECONDS = 5
# We do not wait for the full count of a supervisor that adds its workers further apart than this.
_LONGEST_STEP = 10
NOT_TERMINATED = "not restarted, since systemd would kill its running job"


def records(app: App) -> list[php.Master]:
    """Empty for an app without Horizon. Raises when they cannot be read."""
    try:
        return php.masters(app)
    except Failure as failure:
        cause = (failure.detail or failure.message).splitlines()[0]
        raise Failure(f"Horizon's records cannot be read: {cause}", "Check its Redis, and `horizon.use`.") from None


def record_of(master: Worker, known: Sequence[php.Master]) -> php.Master | None:
    """Another host's master may have the same pid, so prefer the one named after this host."""
    same_pid = [record for record in known if record.pid == master.process.pid]
    return max(same_pid, key=lambda record: record.ours, default=None)


def _configured_name(supervisor: str) -> str:
    """Without its master's name, which is new at each start."""
    return supervisor.partition(":")[2]


def _workers_due(supervisor: Invocation, recorded: int, pools: int) -> int:
    """For one of its pools. `simple` keeps a fixed number: since 5.31 it starts with half, and adds the rest."""
    balance = supervisor.options.get("balance")
    if balance != "simple":
        return min(recorded, max(1, int(supervisor.number("min-processes", 1)))) if balance == "auto" else recorded
    is_rising = supervisor.number("balance-max-shift", 1) and supervisor.number("balance-cooldown") <= _LONGEST_STEP
    return max(recorded, int(supervisor.number("max-processes")) // pools if is_rising else 0)


def expectations(workers: Sequence[Worker], known: Sequence[php.Master], now: float) -> tuple[dict[str, int], Verdicts]:
    """For the new masters among these: the processes expected by pool, and what speaks against each by pid."""
    expected: dict[str, int] = {}
    unready: dict[int, tuple[str, str]] = {}
    supervisors = {worker.pool: worker for worker in workers if worker.kind is kinds.HORIZON_SUPERVISOR}
    for master in (worker for worker in workers if worker.kind is kinds.HORIZON):
        record, pid = record_of(master, known), master.process.pid
        if not record:
            unready[pid] = WAIT, "Horizon has no record of it in Redis"
        elif record.paused:
            unready[pid] = DOUBT, "Horizon is paused, and takes no jobs until `php artisan horizon:continue`"
        elif not record.supervisors:
            why = "it has no supervisors: config/horizon.php has none for this environment"
            unready[pid] = FAIL if now - master.process.started > _PLAN_SECONDS else WAIT, why
        if not record or record.paused:
            continue
        for name, pools in record.supervisors.items():
            expected[name] = 1
            supervisor = supervisors.get(name)
            if not supervisor:
                continue
            if record.pauses.get(name) and not any(
                each.invocation.options.get("supervisor") == name for each in workers
            ):
                unready[supervisor.process.pid] = DOUBT, "it is paused, and takes no jobs until `invoke resume`"
                continue
            if not any(pools.values()):
                unready[supervisor.process.pid] = WAIT, "it has no workers"
            for pool, count in pools.items():
                expected[f"{name} {pool.partition(':')[2]}"] = _workers_due(supervisor.invocation, count, len(pools))
    return expected, unready


class Horizon:
    """Left alone, horizon:terminate signals workers in the middle of their jobs, and the master stops waiting for
    them after one timeout. So the supervisors are suspended, the workers leave by the restart stamp with nothing to
    respawn them, and only then is the master ended.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._suspended: list[privileges.Suspension] = []
        self._ended: set[tuple[int, int]] = set()
        self._is_winding_down = False
        self._pause_next = False
        self._supervisors_to_pause: set[str] = set()
        self._paused: set[tuple[int, int]] = set()
        self._known: list[php.Master] = []
        self._why_unread = ""
        self._read_at = 0.0

    def hold(self, old: Sequence[Worker]) -> None:
        for master in (worker for worker in old if worker.kind is kinds.HORIZON):
            try:
                record = record_of(master, records(jobs.app_of(self._context, master)))
            except Failure as failure:
                self._context.note(f"{failure.message}\nIf it was paused, it no longer is: run `invoke pause` again.")
                continue
            self._pause_next |= bool(record and record.paused)
            pauses = record.pauses if record and not record.paused else {}
            self._supervisors_to_pause.update(_configured_name(name) for name, paused in pauses.items() if paused)
        # Paused supervisors respawn nothing, and SIGCONT would set them to work.
        for worker in () if self._pause_next else old:
            prefix = privileges.kill_prefix(worker.process) if worker.kind is kinds.HORIZON_SUPERVISOR else None
            if prefix is not None and not self._is_to_be_paused(worker):
                self._suspended.append(privileges.Suspension(worker.process, prefix))

    def _is_to_be_paused(self, worker: Worker) -> bool:
        if worker.kind is kinds.HORIZON_SUPERVISOR:
            return _configured_name(worker.pool) in self._supervisors_to_pause
        return worker.kind is kinds.HORIZON and self._pause_next

    def release(self) -> None:
        while self._suspended:
            self._suspended.pop().end()

    def press(self, old: Sequence[Worker], busy: dict[int, str], is_overdue: bool) -> dict[int, str]:
        """End the old masters once that is safe. Returns why they and their supervisors may stay, by pid."""
        parents = [worker for worker in old if worker.kind in kinds.HORIZON_PARENTS]
        workers = [worker for worker in old if worker.kind is kinds.HORIZON_WORKER]
        pending = [parent for parent in parents if parent.process.key not in self._ended]
        # systemd kills what the master leaves behind, and starts no new one until then.
        would_kill = bool(workers) and any(parent.slot and parent.slot.kills_leftovers for parent in parents)
        if is_overdue and would_kill and self._suspended:
            return dict.fromkeys((parent.process.pid for parent in parents), NOT_TERMINATED)
        if pending and (is_overdue or not self._suspended or self._may_resume(workers, pending[0], busy, would_kill)):
            # Supervisors first: resumed without it, they would respawn their workers on the old release.
            for parent in sorted(pending, key=lambda parent: parent.kind is kinds.HORIZON):
                if parent.kind is kinds.HORIZON_SUPERVISOR:
                    self._is_winding_down |= privileges.send(parent.process, signal.SIGTERM)
                elif would_kill and self._is_winding_down and not is_overdue:
                    continue
                else:
                    self._terminate(parent)
                self._ended.add(parent.process.key)
            self.release()
        return {parent.process.pid: "waiting for its workers" for parent in parents if workers}

    def _may_resume(self, workers: Sequence[Worker], parent: Worker, busy: dict[int, str], would_kill: bool) -> bool:
        pids = [worker.process.pid for worker in workers]
        # Only its supervisor reads a worker's output, so a job that prints much would wait for ever.
        if not pids or any("pipe_write" in procfs.read(pid, "wchan") for pid in pids):
            return True
        app = jobs.app_of(self._context, parent)
        if would_kill or not (app.boots and app.facts.fast_termination):
            return False
        # The new master may start beside a running job, but SIGTERM must not meet one in its sleep.
        return not any(pid in busy and procfs.sample_cpu(pid).sleeping is not False for pid in pids)

    def _terminate(self, master: Worker) -> None:
        app = jobs.app_of(self._context, master)
        with suppress(Failure):  # The signal below does its work.
            # The command picks masters by a prefix of the host name: on web1 it would signal web10's pid here.
            is_aimed = {record.pid for record in records(app) if record.matched} == {master.process.pid}
            if is_aimed and privileges.is_own(master.process):
                php.terminate(app)
            elif is_aimed and (prefix := privileges.sudo_for(master.process.uid, (self._context.php, "-v"), False)):
                with closing(App(self._context.php, app.directory, prefix=prefix)) as as_owner:
                    php.terminate(as_owner)
        # It exits 0 when it finds no master or may not signal it. This is the signal that it sends.
        restart.send(master)

    def watch(self, new: Sequence[Worker], app: App) -> tuple[dict[str, int], Verdicts]:
        masters = [worker for worker in new if worker.kind is kinds.HORIZON]
        # Each sleeps for a second before it starts its first child.
        for worker in filter(self._is_to_be_paused, new):
            if worker.process.in_loop and worker.process.key not in self._paused:
                self._paused.add(worker.process.key)
                restart.send(worker, signal.SIGUSR2)
        if masters and time.time() - self._read_at > _RECORD_SECONDS:
            try:
                self._known, self._why_unread = records(app), ""
            except Failure as failure:
                self._why_unread = failure.message
            self._read_at = time.time()
        if self._why_unread:
            return {}, {master.process.pid: (DOUBT, self._why_unread) for master in masters}
        return expectations(new, self._known, time.time())
