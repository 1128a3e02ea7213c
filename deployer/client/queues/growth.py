"""Whether a worker's memory keeps growing, with which job, and whether its jobs slow as it ages.

A queue shows which jobs are reserved, but not by which worker. So growth is matched to jobs by time alone.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import accumulate, pairwise
from statistics import median

LEAST_GROWTH = 256 << 10  # In each of the last three quarters of its work.
_LEAST_RUNS = 12
_SLOWER, _LEAST_SLOWING = 1.5, 0.05
_ROUNDS = 60
# What the last jobs took may yet be given back, so only this share of the work is judged.
_SETTLED = 0.95


@dataclass(frozen=True, slots=True)
class MemorySample:
    """It holds until the next one."""

    at: float
    memory: int
    jobs: Mapping[str, str]  # The names of those reserved on the worker's queues, by id.
    is_blind: bool = False  # The queue could not say which.


@dataclass
class WorkerLife:
    host: str
    pool: str
    pid: int
    samples: list[MemorySample] = field(default_factory=list)


@dataclass(frozen=True)
class Growth:
    verdict: str  # "grows", "levels off", "steady", or "too little seen".
    grown: int = 0
    later: range = range(0)  # The samples of the later half of its work.


def retained(samples: Sequence[MemorySample]) -> list[int]:
    """At each sample, the memory that is never given back. A job's own peak drops out."""
    return list(accumulate((sample.memory for sample in reversed(samples)), min))[::-1]


def growth_of(life: WorkerLife) -> Growth:
    """By quarters of its work, not of time: a leak also pauses while its worker is idle."""
    kept, seen = retained(life.samples), set[str]()
    work: list[float] = []
    for sample in life.samples:
        seen.update(sample.jobs)
        work.append(len(seen))
    if not seen:  # The driver does not show its jobs, or there were none.
        work = [sample.at - life.samples[0].at for sample in life.samples]
    if len(seen or life.samples) < _LEAST_RUNS:
        return Growth("too little seen", kept[-1] - kept[0] if kept else 0)
    marks = [bisect_left(work, work[-1] * _SETTLED * quarter / 4) for quarter in range(5)]
    _, second, third, last = (kept[end] - kept[start] for start, end in pairwise(marks))
    grown = kept[marks[4]] - kept[0]
    if min(second, third, last) >= LEAST_GROWTH and last >= 0.6 * min(second, third):
        return Growth("grows", grown, range(marks[2], marks[4]))
    return Growth("levels off" if grown >= 4 * LEAST_GROWTH else "steady", grown)


def culprits(growing: Iterable[tuple[WorkerLife, Growth]]) -> list[str]:
    """The job that the later growth goes with, or the few that it cannot be told between.

    Each job adds memory at a rate of its own while it is reserved. The rates that best explain what was seen are found
    by expectation-maximisation, so a job that merely runs beside the leaking one gets none.
    """
    exposure: dict[str, float] = defaultdict(float)
    seconds = unseen = 0.0
    steps: Counter[frozenset[tuple[str, int]]] = Counter()
    for life, growth in growing:
        kept = retained(life.samples)
        rises = {index: kept[index + 1] - kept[index] for index in growth.later}
        # A leak comes in many steps. A few large ones are something else, such as a cache that fills late.
        largest = min(nlargest(4, filter(None, rises.values())))
        for index, rise in rises.items():
            before, after = life.samples[index : index + 2]
            seconds += after.at - before.at if before.jobs else 0
            for name in before.jobs.values():
                exposure[name] += after.at - before.at
            unseen += min(rise, largest) if before.is_blind or after.is_blind else 0
            present = Counter({**before.jobs, **after.jobs}.values())
            if present and rise and not (before.is_blind or after.is_blind):
                steps[frozenset(present.items())] += min(rise, largest)
    rates = {name: 1.0 for present in steps for name, _ in present}
    shares: dict[str, float] = {}
    for _ in range(_ROUNDS):
        shares = dict.fromkeys(rates, 0.0)
        for mix, grown in steps.items():
            expected = sum(rates[name] * count for name, count in mix)
            for name, count in mix:
                shares[name] += grown * rates[name] * count / expected
        rates = {name: max(share / max(exposure[name], 0.01), 1e-9) for name, share in shares.items()}
    total = steps.total()
    if total < unseen:  # Most of it may be another job's.
        return []
    # One that is often absent, yet was there for nearly all of the growth, is not ruled out.
    there = {name: sum(grown for mix, grown in steps.items() if name in dict(mix)) / total for name in shares}
    likely = [name for name in shares if there[name] >= 0.95 and exposure[name] < 0.75 * seconds]
    ranked = sorted(shares, key=lambda name: -shares[name])
    return [name for name in ranked if shares[name] >= 0.3 * total or name in likely] or ranked[:3]


def slowing(life: WorkerLife) -> dict[str, tuple[float, float]]:
    """For each job that took clearly longer in the last third of a life than in the first: both medians."""
    began: dict[str, float] = {}
    runs: dict[str, list[float]] = defaultdict(list)
    for before, after in pairwise(life.samples):
        if before.is_blind or after.is_blind:  # A job may have begun or ended at any moment of that.
            began.clear()
            continue
        began.update(dict.fromkeys(after.jobs.keys() - before.jobs.keys(), after.at))
        for id in (before.jobs.keys() - after.jobs.keys()) & began.keys():
            runs[before.jobs[id]].append(after.at - began.pop(id))
    found = {}
    for name, times in runs.items():
        third = len(times) // 3
        if len(times) >= _LEAST_RUNS:
            young, old = median(times[:third]), median(times[-third:])
            if old >= _SLOWER * young and old - young >= _LEAST_SLOWING:
                found[name] = young, old
    return found
