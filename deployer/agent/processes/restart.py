"""Making old processes leave: observe each, have restart_plan.py decide, and act."""

from __future__ import annotations

import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Mapping, Sequence

from ...protocol.failure import Failure
from ..app import App
from ..php import workers as php
from . import jobs, kinds, privileges, procfs
from .census import Observation, Worker
from .jobs import Feed, Jobs
from .judge import DOUBT, Verdicts
from .procfs import CpuSample, Process, Table
from .restart_plan import (
    Action,
    Activity,
    Observed,
    Progress,
    SecondLook,
    plan_restart,
    reads_no_stamp,
    why_it_may_stay,
)

if TYPE_CHECKING:
    from ..context import Context

PRIVATE_CACHES = ("array", "null", "apc", "octane")


def stamp_works(app: App) -> bool:
    driver = app.facts.cache_driver
    return _hears_stamp(app) and (driver != "file" or php.may_stamp(app))


def _hears_stamp(app: App) -> bool:
    return app.facts.restartable and app.facts.cache_driver not in PRIVATE_CACHES


def read_stamp(app: App) -> int | None:
    """0 when there is none, and None when the cache cannot be read."""
    try:
        return php.stamp(app) or 0
    except Failure:
        return None


def propose_stamp(apps: Sequence[App]) -> int:
    """A second that differs from every stamp that can be read. A worker that has another outstays its poll."""
    return max([int(time.time()), *(stamp + 1 for stamp in map(read_stamp, apps) if stamp is not None)])


def send(worker: Worker, number: signal.Signals | None = None) -> bool:
    """Directly, or else through its manager. By default, the signal that asks it to stop."""
    slot = worker.slot
    number = number or signal.Signals[f"SIG{slot.stop_signal if slot and not worker.kind.is_known else 'TERM'}"]
    if slot and slot.stops_group and not worker.kind.is_known:
        for process in procfs.descendants(worker.process, procfs.scan()):
            privileges.send(process, number)
    return privileges.send(worker.process, number) or bool(
        slot and worker.root_pid == worker.process.pid and slot.manager.signal(slot, number.name[3:])
    )


def _obstacle(worker: Worker) -> str:
    """Why we must leave a command that we do not know running. For a known one, the run would have been refused."""
    slot = worker.slot
    if worker.kind.is_known or not slot:
        return ""
    may_signal = privileges.may_signal(worker.process)
    if (may_signal and slot.respawns) or (
        (may_signal or worker.root_pid == worker.process.pid) and slot.manager.can_start(slot)
    ):
        return ""
    why = f"without {slot.manager.respawn_setting} it would stay down" if may_signal else "we may not signal it"
    return f"`{worker.invocation}` was not restarted, since {why}. Run: {slot.manager.restart_command(slot)}"


class Restart:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._progress: dict[tuple[int, int], Progress] = {}
        self._reservations = jobs.Reservations()
        self._stamped: set[App] = set()
        self._obstacles: dict[int, str] = {}

    def verdicts(self) -> Verdicts:
        return {pid: (DOUBT, why) for pid, why in self._obstacles.items() if why}

    def is_awaiting_a_moment(self, old: Sequence[Worker]) -> bool:
        """Whether some process can be signalled only between two jobs, which takes a close watch."""
        workers = [worker for worker in old if worker.kind.takes_jobs and not reads_no_stamp(worker.invocation)]
        return not all(map(self.has_told, workers))

    def has_told(self, worker: Worker) -> bool:
        """Whether it takes no further job."""
        progress = self._progress_of(worker)
        return progress.saw_restart_stamp or progress.was_terminated

    def stamp(self, apps: Sequence[App], old: Sequence[Worker], second: int) -> None:
        """Run queue:restart through each release: an old one may have another cache store or prefix."""
        stamped = {app for app in apps if self._write_stamp(app, second)}
        for worker in old:
            app = jobs.app_of(self._context, worker)
            saw_it = app in stamped and (worker.process.in_loop or (worker.kind.takes_jobs and not app.facts.pcntl))
            self._record(worker, self._progress_of(worker)._replace(saw_restart_stamp=saw_it))

    def press(self, old: Sequence[Worker], observation: Observation) -> dict[int, str]:
        """Move each old process toward the door. Returns why some may stay, by pid."""
        for worker in old:
            if worker.process.pid not in self._obstacles:
                self._obstacles[worker.process.pid] = _obstacle(worker)
        old = [worker for worker in old if not self._obstacles[worker.process.pid]]
        # The order matters: sample every process, then ask its queue, then sample it again.
        runners = [process for worker in old for process in _job_runners(worker, observation.table)]
        before = {process.pid: procfs.sample_cpu(process.pid) for process in runners}
        reserved: dict[tuple[App, Feed], Jobs] = {}
        excuses = {}
        # One process at a time, so that no other's signal comes between a reading and the signal that rests on it.
        for worker in old:
            app = jobs.app_of(self._context, worker)
            feed = jobs.feed_of(app, worker)
            if (app, feed) not in reserved:
                reserved[app, feed] = self._reservations.of(app, feed)
            observed = self._observe(worker, feed, reserved[app, feed], observation.table, before)
            excuses[worker.process.pid] = why_it_may_stay(self._carry_out(worker, app, observed, before))
        return {pid: excuse for pid, excuse in excuses.items() if excuse}

    def _observe(
        self, worker: Worker, feed: Feed, reserved: Jobs, table: Table, before: Mapping[int, CpuSample]
    ) -> Observed:
        progress, sample, now = self._progress_of(worker), before.get(worker.process.pid), time.time()
        if progress.first_jobs is None:
            progress = progress._replace(first_jobs=reserved)
        if progress.last_sample != sample:
            progress = progress._replace(last_sample=sample, still_since=now)
        self._record(worker, progress)
        activity = _activity(_job_runners(worker, table), before)
        return Observed(now, worker.invocation, feed, reserved, activity, progress)

    def _look_again(self, worker: Worker, app: App, before: Mapping[int, CpuSample]) -> SecondLook:
        if worker.kind.restart != kinds.STAMP:
            return SecondLook(_activity(_job_runners(worker, procfs.scan()), before))
        # What may be slow comes first, and the process itself last.
        has_pcntl, prefix = not app.boots or app.facts.pcntl, privileges.kill_prefix(worker.process)
        process = procfs.again(worker.process)
        return SecondLook(
            activity=_activity([process] if process else [], before),
            in_loop=bool(process and process.in_loop),
            has_pcntl=has_pcntl,
            may_signal=prefix is not None,
            needs_sudo=bool(prefix),
            stamp_reaches_it=app in self._stamped,
        )

    def _carry_out(self, worker: Worker, app: App, observed: Observed, before: Mapping[int, CpuSample]) -> Observed:
        """Returns what is known afterwards."""
        for action in plan_restart(observed):
            if action is Action.LOOK_AGAIN:
                looked = observed._replace(second_look=self._look_again(worker, app, before))
                return self._carry_out(worker, app, looked, before)
            observed = observed._replace(progress=self._record(worker, self._act(action, worker, app, observed)))
        return observed

    def _act(self, action: Action, worker: Worker, app: App, observed: Observed) -> Progress:
        progress = observed.progress
        if action is Action.TERMINATE:
            return progress._replace(was_terminated=send(worker))
        if action is Action.STAMP_AGAIN:
            return progress._replace(was_asked=True, saw_restart_stamp=self._write_stamp(app, propose_stamp([app])))
        if action is Action.RUN_RESTART_COMMAND:
            with suppress(Failure):  # SIGTERM follows.
                app.artisan(worker.kind.restart_command)
                progress = progress._replace(saw_restart_stamp=True)
            return progress._replace(was_asked=True)
        if action is Action.WAKE:
            privileges.send(worker.process, signal.SIGCONT)
        else:
            with suppress(Failure):  # It is tried again in a moment.
                php.unblock(app, observed.feed.connection, observed.feed.queues)
        return progress._replace(woken_at=observed.now)

    def _write_stamp(self, app: App, second: int) -> bool:
        """Whether it is known to be where that release's workers look."""
        try:
            is_stored, why = php.restart(app, second), "Its stamp cannot be read back from the cache."
        except Failure as failure:
            is_stored, why = False, failure.detail or failure.message
        is_heard = app.boots and _hears_stamp(app)
        if is_heard and is_stored:
            self._stamped.add(app)
        elif is_heard:
            self._context.note(f"`queue:restart` failed in {app.directory}, so workers are signalled instead:\n{why}")
        return is_heard and is_stored

    def _progress_of(self, worker: Worker) -> Progress:
        return self._progress.setdefault(worker.process.key, Progress(noticed_at=time.time()))

    def _record(self, worker: Worker, progress: Progress) -> Progress:
        self._progress[worker.process.key] = progress
        return progress


def _job_runners(worker: Worker, table: Table) -> list[Process]:
    if worker.kind.restart == kinds.BETWEEN_CHILDREN:
        return [child for child in table.values() if child.parent == worker.process.pid and child.state != "Z"]
    return [worker.process] if worker.kind.restart == kinds.STAMP else []


def _activity(processes: Sequence[Process], before: Mapping[int, CpuSample]) -> list[Activity]:
    return [Activity(before.get(one.pid), procfs.sample_cpu(one.pid), time.time() - one.started) for one in processes]
