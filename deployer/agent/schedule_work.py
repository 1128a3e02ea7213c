"""Restarting `schedule:work` so that no minute is skipped or run twice, and no task is cut short.

It starts `schedule:run` in second 0 of each minute, and only then. One that is down in that second skips the minute,
and one that comes back within it runs the minute again. From Laravel 13.18, SIGTERM makes it wait for its tasks and
start no others, which skips minutes too.
"""

from __future__ import annotations

import time
from contextlib import suppress
from enum import Enum
from typing import Callable

from ..protocol.failure import Failure
from .app import App
from .processes import procfs, systemd
from .processes.procfs import Process, Table
from .processes.slots import Slot

# For the manager to notice, and for Laravel to boot on a busy host.
_START_SECONDS = 10
_FIRST_SECOND, _SHORTEST_WINDOW = 1.5, 5
_INTERRUPT_EVERY_SECONDS = 1


class Move(Enum):
    WAIT = "waiting for the minute to turn"
    INTERRUPT = "waiting for a scheduled task to finish"
    TERMINATE = "was told to stop"


def next_move(now: float, respawn_delay: float, has_tasks: bool) -> Move:
    last_second = max(_FIRST_SECOND + _SHORTEST_WINDOW, 60 - _START_SECONDS - respawn_delay)
    if not _FIRST_SECOND <= now % 60 < last_second:
        return Move.WAIT
    return Move.INTERRUPT if has_tasks else Move.TERMINATE


class ScheduleWork:
    def __init__(self) -> None:
        self._terminated: set[tuple[int, int]] = set()
        self._interrupted_at = 0.0

    def press(self, process: Process, slot: Slot | None, app: App, table: Table, terminate: Callable[[], bool]) -> str:
        """One round of moving it toward the door. Returns why it may stay. `app` is the release that it runs."""
        if process.key in self._terminated:
            return str(Move.TERMINATE.value)
        delay = slot.respawn_delay if slot else 0
        move = next_move(time.time(), delay, _has_tasks(process, slot, table))
        if move is Move.TERMINATE:  # The table may be from before the minute turned.
            move = next_move(time.time(), delay, _has_tasks(process, slot, procfs.scan()))
        if move is Move.TERMINATE:
            if not terminate():
                return ""
            self._terminated.add(process.key)
        # Again and again, since a run that is still booting clears the signal.
        if move is Move.INTERRUPT and time.time() - self._interrupted_at > _INTERRUPT_EVERY_SECONDS:
            self._interrupted_at = time.time()
            with suppress(Failure):  # It came with sub-minute tasks, which keep a run going for its whole minute.
                app.artisan("schedule:interrupt")
        return str(move.value)


def _has_tasks(process: Process, slot: Slot | None, table: Table) -> bool:
    """A task in the background is no child of it, but systemd would kill that too."""
    living = [other for other in table.values() if other.state != "Z"]
    if any(other.parent == process.pid for other in living):
        return True
    unit = systemd.service_cgroup(process.pid) if slot and slot.kills_leftovers else ""
    background = (other for other in living if any("schedule:finish" in word for word in other.argv))
    return bool(unit) and any(systemd.service_cgroup(other.pid) == unit for other in background)
