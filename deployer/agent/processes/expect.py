"""How many workers a host should have."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from . import kinds
from .census import SCHEDULER, Observation
from .judge import DOUBT, FAIL, WAIT, Row
from .slots import GAVE_UP, RESPAWNING

_LONGEST_DELAY = 10
_LASTING_SECONDS = 3


def by_pool(observations: Sequence[Observation], total: int | None) -> dict[str, int]:
    """What the managers are set to run, and what was running. A `total` takes over the counting of queue workers."""
    expected: Counter[str] = Counter()
    configured = {slot.name for slot in observations[-1].slots}
    for observation in observations:
        lasting = [worker for worker in observation.workers if not worker.kind.is_child and not worker.is_transient]
        expected |= Counter(worker.pool for worker in lasting if not worker.slot or worker.slot.name in configured)
        # Two runs of cron may have overlapped.
        for pool in {worker.pool for worker in lasting if worker.started_by == SCHEDULER}:
            expected[pool] = 1
    idle = [slot for slot in observations[-1].slots if slot.wanted and slot.name not in expected]
    running = max(sum(worker.kind.takes_jobs for worker in observation.workers) for observation in observations)
    spare = len(idle) if total is None else total - running
    for slot in idle:
        invocation = slot.launch.invocation
        if invocation and not invocation.kind.is_known:
            # One that somebody stopped stays so, and one that is run now and then is not waited for.
            is_due = slot.state == GAVE_UP or (slot.state == RESPAWNING and slot.respawn_delay <= _LONGEST_DELAY)
            expected[slot.name] = int(is_due or slot in observations[-1].hidden())
        elif invocation and (slot.respawns or not invocation.is_brief):
            spare -= invocation.kind.takes_jobs
            expected[slot.name] = int(spare >= 0 or not invocation.kind.takes_jobs)
    return dict(expected)


def without_blame(rows: Sequence[Row], before: Observation) -> list[Row]:
    """A daemon that was failing before the switch shows nothing against the release."""
    lasting = {worker.pool for worker in before.workers if before.at - worker.process.started > _LASTING_SECONDS}
    failing = {slot.name for slot in before.slots if slot.kind and not slot.kind.is_known} & before.failing - lasting
    return [
        row._replace(verdict=DOUBT, evidence=f"{row.evidence}, and it was failing before this run")
        if row.verdict == FAIL and row.pool in failing
        else row
        for row in rows
    ]


def shortfall(rows: Sequence[Row], mode: str, total: int | None, is_late: bool) -> list[Row]:
    """Rows for what the settings ask of a worker host, and it lacks."""
    if mode == "none":
        return []
    present = [row.worker.kind if row.worker else row.slot and row.slot.kind for row in rows]
    count = sum(bool(kind and kind.takes_jobs) for kind in present)
    verdict = FAIL if is_late else WAIT
    missing = [Row("missing", verdict, f"workers.expect is {total}", "workers")] * ((total or 0) - count)
    required = {"queue": kinds.QUEUE, "horizon": kinds.HORIZON}.get(mode)
    if required and required not in present:
        missing.append(Row("missing", verdict, f'workers.mode is "{mode}"', required.command))
    return missing
