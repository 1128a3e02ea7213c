"""Starting the slots that their manager has stopped, or given up on."""

from __future__ import annotations

from collections import Counter
from typing import Callable, Mapping

from .census import Observation
from .judge import DOUBT, FAIL, MEMORY_EXIT
from .slots import GAVE_UP, UNSEEN, Slot

_AGAIN_SECONDS = 3
# A manager's word may be out of date, so one that seems to have its slot in hand gets only this long.
_TRUST_SECONDS = 5


class Revival:
    def __init__(self, first: Observation, note: Callable[[str], None]) -> None:
        self._note = note
        occupied = {worker.pool for worker in first.workers}
        self._were_down = {slot.name for slot in first.slots if slot.name not in occupied}
        self._empty_since: dict[str, float] = {}
        self._started: dict[str, float] = {}
        self._starts_after_crash: Counter[str] = Counter()
        self._refusals: dict[str, str] = {}

    def press(self, observation: Observation, expected: Mapping[str, int]) -> dict[str, tuple[str, str]]:
        """Start what is down. Returns a verdict and its reason for each slot that stays down."""
        occupied = {worker.pool for worker in observation.workers}
        self._empty_since = {
            slot.name: self._empty_since.get(slot.name, observation.at)
            for slot in observation.slots
            if expected.get(slot.name) and slot.name not in occupied and slot.pid not in observation.table
        }
        stuck = {}
        for slot in (slot for slot in observation.slots if self._is_down(slot, observation.at)):
            if slot.name in self._refusals:
                if slot.is_down or (slot.state == UNSEEN and slot.name in self._were_down):
                    stuck[slot.name] = DOUBT if slot.name in self._were_down else FAIL, self._refusals[slot.name]
            elif _crashed(slot) and self._starts_after_crash[slot.name]:
                stuck[slot.name] = FAIL, f"{slot.manager.name} gave up on it again"
            elif why_not := slot.manager.start(slot):
                self._refusals[slot.name] = f"{slot.state}, and we cannot start it: {why_not}"
            else:
                self._started[slot.name] = observation.at
                self._starts_after_crash[slot.name] += _crashed(slot)
        for name in sorted(occupied & self._were_down & self._started.keys()):
            self._note(f"Started {name}, which was not running.")
        return stuck

    def _is_down(self, slot: Slot, now: float) -> bool:
        if slot.name not in self._empty_since or now - self._started.get(slot.name, 0) < _AGAIN_SECONDS:
            return False
        is_trusted = now - self._empty_since[slot.name] < _TRUST_SECONDS + slot.respawn_delay
        return slot.is_down or not is_trusted


def _crashed(slot: Slot) -> bool:
    """A manager also gives up on a worker that leaves cleanly too often."""
    return slot.state == GAVE_UP and slot.last_exit not in (0, MEMORY_EXIT)
