"""Restarting `schedule:work` so that no minute is skipped or run twice, and no task is cut short.

It starts `schedule:run` in second 0 of each minute, and only then. One that is down in that second skips the minute,
and one that comes back within it runs the minute again. From Laravel 13.18, SIGTERM makes it wait for its tasks and
start no others, which skips minutes too.
"""

from __future__ import annotations

import time
from contextlib import suppress
from enum import Enum
from typing import TYPE_CHECKING, Sequence

from ...protocol.failure import Failure
from . import jobs, procfs, restart, systemd
from .census import Observation, Worker
from .judge import WAIT, Verdicts
from .procfs import Table

if TYPE_CHECKING:
    from ..context import Context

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


class Way:
    def __init__(self, context: Context, target: str) -> None:
        self._context = context
        self._terminated: set[tuple[int, int]] = set()
        self._interrupted_at: dict[int, float] = {}
        self._moves: dict[int, Move] = {}
        self._began = 0.0

    def press(self, old: Sequence[Worker], observation: Observation) -> dict[int, str]:
        moves = {worker.process.pid: self._move(worker, observation.table) for worker in old}
        self._moves = {pid: move for pid, move in moves.items() if move}
        self._began = self._began or observation.at
        return {pid: move.value for pid, move in self._moves.items()}

    def verdicts(self, workers: Sequence[Worker], observation: Observation) -> Verdicts:
        """`workers.drain_timeout` is for tasks. However short it is, the right second is worth waiting for."""
        moves = self._moves.items() if observation.at - self._began < 60 + _START_SECONDS else ()
        return {pid: (WAIT, move.value) for pid, move in moves if move is not Move.INTERRUPT}

    def _move(self, worker: Worker, table: Table) -> Move | None:
        """None if it may not be signalled."""
        if worker.process.key in self._terminated:
            return Move.TERMINATE
        delay, pid = worker.slot.respawn_delay if worker.slot else 0, worker.process.pid
        move = next_move(time.time(), delay, _has_tasks(worker, table))
        if move is Move.TERMINATE:  # The table may be from before the minute turned.
            has_tasks = _has_tasks(worker, procfs.scan())
            move = next_move(time.time(), delay, has_tasks)
        if move is Move.TERMINATE:
            if not restart.send(worker):
                return None
            self._terminated.add(worker.process.key)
        # Again and again, since a run that is still booting clears the signal.
        if move is Move.INTERRUPT and time.time() - self._interrupted_at.get(pid, 0) > _INTERRUPT_EVERY_SECONDS:
            self._interrupted_at[pid] = time.time()
            with suppress(Failure):  # It came with sub-minute tasks, which keep a run going for its whole minute.
                jobs.app_of(self._context, worker).artisan("schedule:interrupt")
        return move


def _has_tasks(worker: Worker, table: Table) -> bool:
    """A task in the background is no child of it, but systemd would kill that too."""
    living = [other for other in table.values() if other.state != "Z"]
    if any(other.parent == worker.process.pid for other in living):
        return True
    unit = systemd.service_cgroup(worker.process.pid) if worker.slot and worker.slot.kills_leftovers else ""
    background = (other for other in living if any("schedule:finish" in word for word in other.argv))
    return bool(unit) and any(systemd.service_cgroup(other.pid) == unit for other in background)
