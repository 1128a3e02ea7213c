"""When the scheduler ran, by the record that php/upkeep.php keeps, and what `doctor` needs to know of its tasks."""

from __future__ import annotations

import fcntl
import glob
import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import replace
from typing import Sequence

from ...protocol.failure import Failure
from ...protocol.queues.schedule import Run, Schedule, Scheduler, Task, TaskFailure
from ..app import App
from ..context import Context
from ..php.queues import stores as php
from ..processes import procfs
from ..processes.census import Observation
from ..site.paths import CONFIG_CACHE
from ..web import beacon

_RECORD = "deployer-schedule"
# A task holds its lock for a moment before its process starts, and after it has ended.
_LOCK_SECONDS = 1


def recorded(context: Context) -> Scheduler:
    now = time.time()
    runs: list[Run] = []
    failures: list[TaskFailure] = []
    start = glob.escape(f"{context.site.link}/storage/framework/{_RECORD}.{socket.gethostname()}")
    for path in glob.glob(f"{start}.*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError), open(path) as file:
            _wait_for_writer(file.fileno())
            known = json.load(file)
            runs += [Run(max(0, now - at), int(at // 60), str(release)) for at, release in known["runs"]]
            failures += [TaskFailure(key, now - at, int(code)) for key, (at, code) in dict(known["failures"]).items()]
    return Scheduler(sorted(runs, key=lambda run: run.age), failures)


def _wait_for_writer(descriptor: int) -> None:
    """Briefly: one that was suspended must not hold us up."""
    for _ in range(50):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        time.sleep(0.01)


def examine(context: Context, observation: Observation, app: App) -> Scheduler:
    from . import starters

    try:
        schedule = php.schedule(app)
        orphaned = _orphaned_locks(app, schedule.tasks)
    except Failure as failure:
        schedule, orphaned = Schedule(error=(failure.detail or failure.message) if app.boots else ""), []
    return replace(
        recorded(context),
        recorded_for=_recorded_for(context, observation.at),
        starters=starters.find(context.site, observation),
        sees_all_crontabs=os.geteuid() == 0,
        schedule=schedule,
        orphaned_locks=orphaned,
    )


def _recorded_for(context: Context, now: float) -> float | None:
    if _RECORD not in beacon.cached_config(context.site.link):
        return None
    return min(now - os.path.getmtime(f"{context.site.link}/{CONFIG_CACHE}"), time.clock_gettime(time.CLOCK_BOOTTIME))


def _orphaned_locks(app: App, tasks: Sequence[Task]) -> list[str]:
    """Those that had one owner before and after we looked for the task's process."""
    idle = [task for task in tasks if task.lock_owner and not _may_be_running(task)]
    if not idle:
        return []
    time.sleep(_LOCK_SECONDS)
    idle = [task for task in idle if not _may_be_running(task)]
    owners = {task.key: task.lock_owner for task in php.schedule(app).tasks}
    return [task.key for task in idle if owners.get(task.key) == task.lock_owner]


def _may_be_running(task: Task) -> bool:
    table = procfs.scan()
    signs = [task.command] if task.command else ["schedule:run", "schedule:finish"]
    # Without pid 1, /proc hides other accounts' processes.
    return 1 not in table or any(sign in word for one in table.values() for word in one.argv for sign in signs)
