"""Whether a worker's polls work. One whose every poll throws stays in its loop, and looks well in /proc."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Mapping, Sequence

from ...protocol.failure import Failure
from ..app import App
from ..php import workers as php
from ..processes import jobs
from ..processes.census import Worker
from ..processes.judge import FAIL, WAIT, Row, Verdicts
from . import logged
from .faults import POLL, Fault
from .trail import Loop

THROWS, REFUSED = "every poll throws", "its queue cannot be used"
# Some seconds of them, which outlasts a failover.
_FAILED_POLLS = 4
_LOG_BYTES = 1 << 18
_AGAIN_SECONDS = 0.5


def refusal(app: App, feed: jobs.Feed) -> str:
    """What the queue's store says to a write that changes nothing, if it will not have it."""
    try:
        php.try_write(app, feed.connection, feed.queues)
    except Failure as failure:
        return (failure.detail or failure.message).splitlines()[0]
    return ""


def is_refused(app: App, workers: Sequence[Worker]) -> bool:
    return any(refusal(app, feed) for feed in {jobs.feed_of(app, worker) for worker in workers} if feed.queues)


def is_about(row: Row) -> bool:
    return THROWS in row.evidence or REFUSED in row.evidence


def by_log(faults: Sequence[Fault], worker: Worker, period: float, now: float) -> tuple[str, Fault] | None:
    """A log does not say which worker wrote it, and has only whole seconds."""
    recent = [fault for fault in faults if fault.at >= max(worker.process.started - 1, now - 3 * period)]
    if not recent or now - recent[-1].at > period + 1:
        return None
    return FAIL if recent[-1].at - recent[0].at >= max(2, period - 1) else WAIT, recent[-1]


class Polls:
    def __init__(self, patience: float) -> None:
        self._patience = patience  # Seconds that a store may refuse, as during a failover.
        self._refusals: dict[jobs.Feed, str] = {}
        self._asked_at: dict[jobs.Feed, float] = {}
        self._logged: list[Fault] = []
        self._read_at = self._unblocked_at = 0.0

    def against(self, app: App, workers: Sequence[Worker], loops: Mapping[int, Loop]) -> Verdicts:
        """The log speaks for a worker that leaves no trail."""
        now, found = time.time(), {}
        feeds = {worker.process.pid: jobs.feed_of(app, worker) for worker in workers}
        pollers = [worker for worker in workers if feeds[worker.process.pid].queues]
        if pollers and now - self._read_at > _AGAIN_SECONDS:
            self._read_at = now
            for feed in {feeds[worker.process.pid] for worker in pollers}:
                self._asked_at.setdefault(feed, now)
                if self._refusals.get(feed) != "":
                    self._refusals[feed] = refusal(app, feed) and refusal(app, feed)
            sleeps = [worker.invocation.sleep for worker in pollers if worker.process.pid not in loops]
            faults = logged.in_logs(app.directory, _LOG_BYTES, within=max(sleeps) + 2) if sleeps else ()
            self._logged = sorted((each for each in faults if _is_lasting(each, app)), key=lambda each: each.at)
        for worker in pollers:
            pid, loop = worker.process.pid, loops.get(worker.process.pid)
            if loop and loop.failed_polls and loop.poll_fault:
                verdict = FAIL if loop.failed_polls >= _FAILED_POLLS else WAIT
                found[pid] = verdict, f"{THROWS} {loop.poll_fault.describe(app.directory)}"
            elif self._refusals.get(feeds[pid]):
                verdict = FAIL if now - self._asked_at[feeds[pid]] >= self._patience else WAIT
                found[pid] = verdict, f"{REFUSED}: {self._refusals[feeds[pid]]}"
            elif not loop and (said := by_log(self._logged, worker, worker.invocation.sleep + 1, now)):
                found[pid] = said[0], f"{THROWS} {said[1].describe(app.directory)}"
        return found

    def hurry(self, app: App, workers: Sequence[Worker], loops: Mapping[int, Loop]) -> None:
        """End the wait of `block_for`, which the trail cannot shorten, for those that have yet to take their turns."""
        if time.time() - self._unblocked_at > _AGAIN_SECONDS / 5:
            self._unblocked_at = time.time()
            telling = [(worker, loops[worker.process.pid]) for worker in workers if worker.process.pid in loops]
            for feed in {jobs.feed_of(app, worker) for worker, loop in telling if not loop.is_proven}:
                if feed.block_for is not None:
                    with suppress(Failure):
                        php.unblock(app, feed.connection, feed.queues)


def _is_lasting(fault: Fault, app: App) -> bool:
    """Workers that share a table now and then lose a race for it."""
    is_own = any(path.startswith(f"{app.directory}/") for path, _ in fault.frames)
    is_race = any(words in fault.message.lower() for words in ("is locked", "deadlock", "lock wait"))
    return fault.what == POLL and is_own and not is_race
