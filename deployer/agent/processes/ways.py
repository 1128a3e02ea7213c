"""A kind's own way to restart, and its own sign of readiness.

A kind names a module beside this one in `Kind.way`, and that module has a subclass of `Usual` called `Way`. It is
loaded only on a host that runs the kind, and one instance serves a whole proof.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Dict, Sequence, Tuple

from .census import Observation, Worker
from .restart import Restart

if TYPE_CHECKING:
    from ..context import Context

# A verdict of judge.py and its reason, by pid.
Verdicts = Dict[int, Tuple[str, str]]


class Usual:
    """Each method is called on every round of the proof, with the processes of its own kinds, and must not block."""

    def __init__(self, context: Context, target: str) -> None:
        self.context, self.target = context, target
        self.restart = Restart(context)

    def see(self, worker: Worker, observation: Observation) -> Worker:
        """Correct the census, as for a server that has loaded another release than the one that it started in."""
        return worker

    def press(self, old: Sequence[Worker], observation: Observation) -> dict[int, str]:
        """Move those on old code, here as `Kind.restart` says. Returns why some may stay for now, by pid.

        `verify` never calls it.
        """
        return self.restart.press(old, observation)

    def verdicts(self, workers: Sequence[Worker], observation: Observation) -> Verdicts:
        """What speaks against a new process that has lasted, or why an old one will not leave."""
        return {}


class Ways:
    def __init__(self, context: Context, target: str) -> None:
        self._context, self._target = context, target
        self._ways: dict[str, Usual] = {}

    def look(self) -> Observation:
        observation = self._context.census.look()
        workers = [self._way(each).see(each, observation) if each.kind.way else each for each in observation.workers]
        return observation._replace(workers=workers)

    def press(self, old: Sequence[Worker], observation: Observation, restart: Restart) -> dict[int, str]:
        excuses = restart.press([worker for worker in old if not worker.kind.way], observation)
        for way, workers in self._by_way(old).items():
            way.restart = restart  # It knows who has seen the stamp.
            excuses.update(way.press(workers, observation))
        return excuses

    def verdicts(self, observation: Observation) -> Verdicts:
        found = (way.verdicts(workers, observation) for way, workers in self._by_way(observation.workers).items())
        return {pid: verdict for verdicts in found for pid, verdict in verdicts.items()}

    def _way(self, worker: Worker) -> Usual:
        name = worker.kind.way
        if name not in self._ways:
            self._ways[name] = import_module(f"{__package__}.{name}").Way(self._context, self._target)
        return self._ways[name]

    def _by_way(self, workers: Sequence[Worker]) -> dict[Usual, list[Worker]]:
        grouped: dict[Usual, list[Worker]] = {}
        for worker in (worker for worker in workers if worker.kind.way):
            grouped.setdefault(self._way(worker), []).append(worker)
        return grouped
