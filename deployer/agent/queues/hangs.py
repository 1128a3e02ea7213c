"""Which workers have stopped polling. A healthy host is answered at once; only a suspect is watched."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Sequence

from ...protocol.failure import Failure
from ..app import App
from ..context import Context
from ..php import settings
from ..processes import jobs, kinds, procfs
from ..processes.census import Worker
from ..processes.jobs import Feed

# Beyond the time that it may wait between two polls.
_MARGIN_SECONDS = 5
_LONGEST_SECONDS = 20


@dataclass
class _Suspect:
    worker: Worker
    feed: Feed
    waits: int
    seconds: float
    # One that waits in curl wakes every second, but never gets as far as its sleep between polls.
    must_sleep: bool


def find(context: Context, workers: Sequence[Worker]) -> dict[int, float]:
    """For how long each was watched, by pid. A reserved job excuses any one worker of its queue."""
    app, began = context.app(context.live()), time.time()
    pollers = [one for one in workers if one.kind in (kinds.QUEUE, kinds.HORIZON_WORKER) and not one.is_transient]
    suspects = [found for one in pollers if (found := _suspect(app, one, began))] if app.boots else []
    seen: dict[Feed, set[str]] = {}
    while suspects:
        for feed in {suspect.feed for suspect in suspects}:
            held = jobs.reserved(app, feed)
            is_moving = held is not None and not seen.setdefault(feed, set(held)).issuperset(held)
            left = [one for one in suspects if one.feed == feed and _is_stuck(one, is_moving)]
            is_excused = held is None or len(held) >= len(left)
            suspects = [one for one in suspects if one.feed != feed] + ([] if is_excused else left)
        if time.time() - began >= max((suspect.seconds for suspect in suspects), default=0):
            break
        time.sleep(0.05)
    return {suspect.worker.process.pid: time.time() - began for suspect in suspects}


def _suspect(app: App, worker: Worker, now: float) -> _Suspect | None:
    process, feed = worker.process, jobs.feed_of(app, worker)
    sleeping = procfs.sample_cpu(process.pid).sleeping
    has_booted = process.in_loop if app.facts.pcntl else now - process.started > 30
    if sleeping or not has_booted or feed.block_for == 0:
        return None
    must_sleep = sleeping is False and feed.block_for is None and worker.invocation.sleep > 0
    poll = worker.invocation.sleep + worker.invocation.number("rest") + (feed.block_for or 0) * len(feed.queues)
    seconds = _MARGIN_SECONDS + (0 if must_sleep else poll)
    # Where its sleep cannot be seen, every idle worker would cost us a poll.
    if seconds > _LONGEST_SECONDS or not (must_sleep or _has_jobs(app, feed)):
        return None
    return _Suspect(worker, feed, _waits(process.pid), seconds, must_sleep)


def _has_jobs(app: App, feed: Feed) -> bool:
    with suppress(Failure):
        return bool(settings.waiting(app, feed.connection, feed.queues))
    return False


def _is_stuck(suspect: _Suspect, is_queue_moving: bool) -> bool:
    process = suspect.worker.process
    if procfs.has_ended(process):
        return False
    # A busy worker does not sleep either.
    suspect.must_sleep &= not is_queue_moving and procfs.sample_cpu(process.pid).sleeping is False
    return suspect.must_sleep or _waits(process.pid) == suspect.waits


def _waits(pid: int) -> int:
    """How often it has begun to wait for something, as each poll does. One that spins never does."""
    found = re.search(r"^voluntary_ctxt_switches:\s*(\d+)", procfs.read(pid, "status"), re.MULTILINE)
    return int(found[1]) if found else -1
