"""Octane moves with the switch, in web/octane. This is for an instance that is left after it, and for `restart`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator, Sequence

from ..web.octane import instances
from .census import Observation, Worker
from .judge import WAIT, Verdicts

if TYPE_CHECKING:
    from ..context import Context


class Way:
    def __init__(self, context: Context, target: str) -> None:
        self.context, self.target = context, target
        self._turns: Iterator[str] | None = None

    def press(self, old: Sequence[Worker], observation: Observation) -> dict[int, str]:
        if self._turns is None:
            from ..web.octane.moving import Move

            move, found = Move(self.context, self.target), instances.find(self.context.site, observation)
            pids = {worker.process.pid for worker in old}
            names = [each.name for each in found if each.worker and each.worker.process.pid in pids]
            self._turns = (waiting for name in names for waiting in move.restart(name))
        waiting = next(self._turns, "")
        return {worker.process.pid: f"waiting: {waiting}" for worker in old if waiting}

    def verdicts(self, workers: Sequence[Worker], observation: Observation) -> Verdicts:
        return {
            each.worker.process.pid: (WAIT, f"nothing listens on port {each.port}")
            for each in instances.find(self.context.site, observation)
            if each.worker and each.worker.release == self.target and not instances.is_listening(each.port)
        }
