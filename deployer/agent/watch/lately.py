"""What is known of the workers from before this run: which were proven, and which pools have lost one since."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Iterable, NamedTuple

from ...protocol.failure import Failure
from ...protocol.stored import fits
from ..processes import restart
from ..processes.census import Observation, Worker
from ..processes.judge import MEMORY_EXIT, PASS, SUSPECT_SECONDS, Row
from ..processes.slots import Slot
from ..site.state import State

if TYPE_CHECKING:
    from ..context import Context

# From a restart to the start of a worker that had no job to finish.
_RESTART_SECONDS = 8
_MOST_KEPT = 2000


class Proven(NamedTuple):
    workers: list[str]
    killers: list[str]  # The jobs that ended workers meanwhile, through no fault of the release.

    def has(self, worker: Worker) -> bool:
        return _key(worker) in self.workers


def _key(worker: Worker) -> str:
    return f"{worker.release} {worker.process.pid} {worker.process.ticks}"


def read(context: Context) -> Proven:
    with suppress(OSError, Failure):
        stored = State(context.site.state).read("proven")
        if stored and fits(stored, {"workers": [str], "killers": [str]}):
            return Proven(stored["workers"], stored["killers"])
    return Proven([], [])


def write(context: Context, rows: Iterable[Row], killers: Iterable[str] | None = None) -> None:
    """So that nobody need prove these workers again. Those of a pool that was not restarted stay proven."""
    known = read(context)
    kept = [key for key in known.workers if key.startswith(f"{context.site.current()} ")]
    workers = kept + [_key(row.worker) for row in rows if row.worker and row.verdict == PASS]
    fields = {"workers": workers[-_MOST_KEPT:], "killers": sorted(known.killers if killers is None else killers)}
    with suppress(OSError):
        State(context.site.state).write("proven", fields)


def suspects(context: Context, observation: Observation, proven: Proven) -> set[str]:
    """Slots whose worker is young, or away, because the last one died."""
    live, found = context.site.current(), set()
    for slot in observation.slots:
        worker = next((each for each in observation.workers if each.slot is slot), None)
        started = worker.process.started if worker else observation.at
        is_settled = worker and (worker.release != live or proven.has(worker))
        if live and not is_settled and observation.at - started < SUSPECT_SECONDS:
            has_crashed = _has_crashed(slot)
            if has_crashed is None and worker:
                restarted = max(context.site.switched_at(), restart.read_stamp(context.app(live)) or 0)
                has_crashed = started > restarted + _RESTART_SECONDS + slot.respawn_delay
            found.update([slot.name] if has_crashed else [])
    return found


def _has_crashed(slot: Slot) -> bool | None:
    """Its last worker. None if it ended with 0, or nobody knows how: a restart does that, as does a lost connection."""
    invocation, code = slot.launch.invocation, slot.last_exit
    if not invocation or not invocation.kind.takes_jobs or 0 < invocation.timeout <= invocation.sleep:
        return False
    if code:
        return code != MEMORY_EXIT
    was_replaced = code == 0 or slot.settings.get("NRestarts", "0") != "0"
    leaves_by_itself = invocation.may_leave_soon or 0 < invocation.number("max-time") < 600
    return None if was_replaced and not leaves_by_itself else False
