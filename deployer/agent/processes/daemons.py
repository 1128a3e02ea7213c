"""Commands that a manager keeps alive, and that we do not know: each gets the signal that its manager would send."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from . import privileges
from .census import Observation, Worker
from .judge import DOUBT
from .ways import Usual, Verdicts

if TYPE_CHECKING:
    from ..context import Context


class Way(Usual):
    def __init__(self, context: Context, target: str) -> None:
        super().__init__(context, target)
        self._obstacles: dict[int, str] = {}

    def press(self, old: Sequence[Worker], observation: Observation) -> dict[int, str]:
        for worker in old:
            if worker.process.pid not in self._obstacles:
                self._obstacles[worker.process.pid] = obstacle(worker)
        return super().press([worker for worker in old if not self._obstacles[worker.process.pid]], observation)

    def verdicts(self, workers: Sequence[Worker], observation: Observation) -> Verdicts:
        return {pid: (DOUBT, why) for pid, why in self._obstacles.items() if why}


def obstacle(worker: Worker) -> str:
    """Why we must leave it running, and the command that restarts it."""
    slot = worker.slot
    assert slot
    may_signal = privileges.kill_prefix(worker.process) is not None
    if (may_signal and slot.respawns) or (
        (may_signal or worker.root_pid == worker.process.pid) and slot.manager.can_start(slot)
    ):
        return ""
    why = f"without {slot.manager.respawn_setting} it would stay down" if may_signal else "we may not signal it"
    return f"`{worker.invocation}` was not restarted, since {why}. Run: {slot.manager.restart_command(slot)}"
