"""Making old processes leave, without disturbing a job: any signal cuts short a sleep() inside one."""

from __future__ import annotations

import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Sequence

from ..app import App
from ..failure import Failure
from . import jobs, kinds, privileges, procfs
from .census import Sight, Worker
from .jobs import Feed, Jobs
from .procfs import Pulse, Table

if TYPE_CHECKING:
    from ..context import Context

PRIVATE_CACHES = ("array", "null", "apc", "octane")
_AGAIN_SECONDS = 0.25
# Reverb looks for its restart key every 5 s.
_COMMAND_SECONDS = 7
# No PHP boots Laravel and takes a job this fast.
_YOUNG_SECONDS = 0.04
_HUNG_SECONDS = 2


@dataclass
class _Departure:
    """What has been tried on one old process."""

    noticed: float
    heard: bool  # The stamp was written where it looks, after it had read the last one.
    first_jobs: Jobs = None
    pulse: Pulse | None = None
    pulse_since: float = 0
    nudged: float = 0
    asked: bool = False
    terminated: bool = False


def stamp_works(app: App) -> bool:
    driver = app.facts["cache_driver"]
    return bool(app.ask("php/workers:may_stamp")) if driver == "file" else driver not in PRIVATE_CACHES


def read_stamp(app: App) -> int:
    try:
        return int(app.ask("php/workers:stamp") or 0)
    except Failure:
        return 0


def propose_stamp(apps: Sequence[App]) -> int:
    """A second that differs from every stamp that a worker could have booted with."""
    return max(int(time.time()), *(read_stamp(app) + 1 for app in apps))


def send(worker: Worker, number: signal.Signals = signal.SIGTERM) -> bool:
    """Directly, or else through its manager."""
    slot = worker.slot
    return privileges.send(worker.process, number) or bool(
        slot and worker.root_pid == worker.process.pid and slot.manager.signal(slot, number.name[3:])
    )


class Restart:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._departures: dict[tuple[int, int], _Departure] = {}
        self._reservations = jobs.Reservations()
        self._reached: set[App] = set()

    def is_awaiting_a_moment(self, old: Sequence[Worker]) -> bool:
        """Whether some process can be signalled only between two jobs, which takes a close watch."""
        departures = [self._departure(worker) for worker in old if worker.kind.takes_jobs]
        return any(not (departure.heard or departure.terminated) for departure in departures)

    def stamp(self, apps: Sequence[App], old: Sequence[Worker], second: int) -> None:
        """Run queue:restart through each release: an old one may have another cache store or prefix."""
        reached = set()
        for app in apps:
            with suppress(Failure):
                if app.ask("php/workers:restart", second=second) and app.facts["cache_driver"] not in PRIVATE_CACHES:
                    reached.add(app)
        self._reached |= reached
        for worker in old:
            app = jobs.app_of(self._context, worker)
            had_read = app in reached and (worker.process.in_loop or not app.facts["pcntl"])
            self._departure(worker).heard = had_read

    def press(self, old: Sequence[Worker], sight: Sight) -> dict[int, str]:
        """Move each old process toward the door. Returns why some may stay, by pid."""
        takers = [worker for worker in old if worker.kind.restart in (kinds.STAMP, kinds.BETWEEN_CHILDREN)]
        # The order matters: a process that did not run between these pulses held then what the queue shows now.
        pids = [pid for worker in takers for pid in self._hands(worker, sight.table)]
        pulses = {pid: procfs.pulse(pid) for pid in pids}
        held: dict[tuple[App, Feed], Jobs] = {}
        excuses = {}
        for worker in old:
            app = jobs.app_of(self._context, worker)
            feed = jobs.feed_of(app, worker)
            if (app, feed) not in held:
                held[app, feed] = self._reservations.of(app, feed)
            if worker.kind.restart == kinds.STAMP:
                excuse = self._press_worker(worker, app, feed, held[app, feed], pulses[worker.process.pid])
            elif worker.kind.restart == kinds.BETWEEN_CHILDREN:
                excuse = self._press_parent(worker, sight, held[app, feed], pulses)
            elif worker.kind.restart == kinds.SIGNAL:
                excuse = self._press_service(worker, app)
            else:
                continue
            if excuse:
                excuses[worker.process.pid] = excuse
        return excuses

    def _departure(self, worker: Worker) -> _Departure:
        return self._departures.setdefault(worker.process.key, _Departure(time.time(), heard=False))

    def _hands(self, worker: Worker, table: Table) -> list[int]:
        """The processes that do its work."""
        if worker.kind.restart == kinds.STAMP:
            return [worker.process.pid]
        return [child.pid for child in table.values() if child.parent == worker.process.pid and child.state != "Z"]

    def _press_worker(self, worker: Worker, app: App, feed: Feed, held: Jobs, before: Pulse) -> str:
        departure, now = self._departure(worker), time.time()
        if "once" in worker.invocation.options:  # It reads no stamp and catches no signal, and leaves by itself.
            departure.heard = True
            return jobs.describe(held) if held else "leaves after one job"
        if departure.first_jobs is None:
            departure.first_jobs = held
        if departure.pulse != before:
            departure.pulse, departure.pulse_since = before, now
        pulse = procfs.pulse(worker.process.pid)
        is_asleep = pulse == before and (
            pulse.sleeping or (pulse.sleeping is None and now - departure.pulse_since > 0.1)
        )
        # A job that outlasts retry_after loses its reservation, and its worker would look idle.
        keeps_reservation = 0 < worker.invocation.timeout < (feed.retry_after or float("inf"))
        is_idle = bool(is_asleep and held == {} and (keeps_reservation or not departure.heard))
        early = {job: name for job, name in (held or {}).items() if job in (departure.first_jobs or {})}
        poll = worker.invocation.sleep + worker.invocation.number("rest") + (feed.block_for or 0) * len(feed.queues)
        is_overdue = now - departure.noticed > poll + 2 and held is not None and not early and keeps_reservation

        if now - departure.nudged > _AGAIN_SECONDS:
            if is_idle and (departure.heard or departure.terminated):
                departure.nudged = now
                privileges.send(worker.process, signal.SIGCONT)
            if feed.block_for is not None and pulse.waiting and not pulse.sleeping:
                departure.nudged = now
                with suppress(Failure):
                    app.ask("php/workers:unblock", connection=feed.connection, queues=feed.queues)
        if (is_overdue or not departure.heard) and not departure.terminated:
            self._insist(worker, app, is_idle)
        if held:
            return jobs.describe(early or held)
        if departure.terminated or (departure.heard and (held is None or not keeps_reservation)):
            return "was told to stop, and may be finishing a job"
        return ""

    def _insist(self, worker: Worker, app: App, is_idle: bool) -> None:
        """For a worker that missed the stamp. It may have read it just after we wrote it."""
        departure, has_pcntl = self._departure(worker), not app.boots or app.facts["pcntl"]
        prefix = privileges.kill_prefix(worker.process)
        # Read anew: since the census it may have finished booting, and taken a job.
        process = procfs.again(worker.process)
        if not process:
            return
        is_booting = has_pcntl and not process.in_loop
        # A job can begin to sleep while a signal is on its way, above all through sudo. A stamp has no such gap.
        may_stamp = not departure.asked and (prefix is None or (app in self._reached and not departure.heard))
        is_prompt = prefix == () and (is_booting or is_idle)
        is_hung = is_booting and time.time() - departure.noticed > _HUNG_SECONDS
        if may_stamp and not (is_prompt or is_hung):
            if not is_booting:
                departure.asked = True
                self.stamp([app], [worker._replace(process=process)], propose_stamp([app]))
        # With pcntl, SIGTERM lets the job finish. It is safe unless it interrupts a sleep.
        elif is_idle or is_booting or (has_pcntl and procfs.pulse(process.pid).sleeping is False):
            departure.terminated = send(worker)

    def _press_parent(self, worker: Worker, sight: Sight, held: Jobs, pulses: dict[int, Pulse]) -> str:
        """SIGTERM ends it at once, and its manager may then kill its children."""
        departure = self._departure(worker)
        if departure.terminated:
            return ""

        def has_working_child(table: Table) -> bool:
            for pid in self._hands(worker, table):
                before = pulses.get(pid)
                is_idle = held == {} and before and before.sleeping is not False and before == procfs.pulse(pid)
                if not is_idle and time.time() - table[pid].started > _YOUNG_SECONDS:
                    return True
            return False

        # The second look finds a child that was born since the census.
        if has_working_child(sight.table) or has_working_child(procfs.scan()):
            return jobs.describe(held) if held else "waiting for its child to finish"
        departure.terminated = send(worker)
        return ""

    def _press_service(self, worker: Worker, app: App) -> str:
        departure, command = self._departure(worker), worker.kind.restart_command
        if command and not departure.asked:
            departure.asked = True
            with suppress(Failure):
                app.artisan(command)
                departure.heard = True
        if not departure.terminated and (not departure.heard or time.time() - departure.noticed > _COMMAND_SECONDS):
            departure.terminated = send(worker)
        return "was told to stop" if departure.terminated else ""
