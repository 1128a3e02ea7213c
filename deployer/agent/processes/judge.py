"""The verdict on each worker, from a series of observations. Nothing here touches the server."""

from __future__ import annotations

import signal
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Collection, Iterator, Mapping, NamedTuple, Tuple

from . import privileges, procfs
from .census import CWD, INFERRED, SCHEDULER, UNKNOWN, Observation, Worker
from .slots import GAVE_UP, Slot

if TYPE_CHECKING:
    from ..watch.trail import Loop

# What a row means for the proof. DOUBT: nothing failed, but waiting longer will not prove it.
PASS, WAIT, DOUBT, FAIL = "pass", "wait", "doubt", "fail"
Verdicts = Mapping[int, Tuple[str, str]]  # Each with its reason, by pid.
MEMORY_EXIT = 12
BOOT_SECONDS = 3
_EXIT_CODE_SECONDS = 1.2
_UNWATCHED_SECONDS = 0.1
SUSPECT_SECONDS = 20


class Row(NamedTuple):
    state: str
    verdict: str
    evidence: str
    pool: str
    worker: Worker | None = None
    slot: Slot | None = None


class Limits(NamedTuple):
    start: float
    drain: float
    stale: float
    # Whether we caused a restart. If not, a worker's age counts toward its first poll.
    restarted: bool = True
    has_pcntl: bool = True
    is_down: bool = False  # The site is in maintenance mode.
    boot: float = 0  # How long a worker may boot, if longer than `start`.
    counts_turns: bool = True  # Whether a worker that was seen to take its turns need not last a poll.
    is_long: bool = False  # A watch beyond the proof, in which a crash counts however long the worker has lasted.


class Word(NamedTuple):
    """What others know that /proc does not show."""

    expected: Mapping[str, int] = {}  # Workers, by pool.
    polls: Mapping[int, float] = {}  # Seconds for one full poll, by pid.
    busy: Mapping[int, str] = {}  # Why an old process may stay, by pid.
    unready: Mapping[int, tuple[str, str]] = {}  # A verdict and its reason against a process, by pid.
    unstartable: Mapping[str, tuple[str, str]] = {}  # A verdict and its reason for a slot that stays down.
    loops: Mapping[int, Loop] = {}  # What workers have told the trail, by pid.
    proven: Collection[int] = ()  # Pids that an earlier run has proven.
    suspects: Collection[str] = ()  # Pools that have lately lost a worker for no good reason.


@dataclass
class _Life:
    worker: Worker
    is_new: bool
    seen: float
    ready: float | None = None
    excused: float = 0
    has_lasted: bool = False
    is_proven: bool = False  # By that, or by its turns.
    unwatched: float = 0  # Seconds from its last observation to the one that missed it.


@dataclass
class _Pool:
    vacant: float  # When its last old worker was seen.
    running_since: float | None = None  # When a worker entered its loop, with no crash since.
    recycled: Worker | None = None
    unexplained: Worker | None = None
    crashes: list[str] = field(default_factory=list)
    crashed: Worker | None = None
    killer: str = ""  # A job that has ended one of its workers.
    killed_at: float = 0  # When one first did.
    comebacks: int = 0
    full: float = 0  # When it last had all its workers, stable.
    most: int = 0  # New workers seen at once.
    has_looped: bool = False
    is_scheduled: bool = False  # Cron starts its workers, so the next is up to a minute away.

    def has_recycled(self, since: float) -> bool:
        """Its workers have been leaving cleanly, and only so, for that long."""
        return self.recycled is not None and self.running_since is not None and self.running_since <= since


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended for no known reason"
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"


def verdict(rows: list[Row]) -> str:
    verdicts = {row.verdict for row in rows}
    return next((found for found in (FAIL, WAIT, DOUBT) if found in verdicts), PASS)


class Judge:
    def __init__(self, target: str, limits: Limits, first: Observation) -> None:
        self._target, self._limits, self._began = target, limits, first.at
        self._now = first.at
        self._hidden: set[str] = set()
        self._lives: dict[tuple[int, int], _Life] = {}
        self._leaving: list[_Life] = []
        self._pools: dict[str, _Pool] = defaultdict(lambda: _Pool(self._now))
        self._accounted = {pid for slot in first.slots for pid in [slot.pid, *slot.exits]}
        self.deaths: list[int] = []  # The pids of new workers that have died.

    def see(self, observation: Observation, word: Word) -> list[Row]:
        self._now, self._hidden = observation.at, {slot.name for slot in observation.hidden()}
        self._follow_lives(observation, word)
        self._follow_exits(observation, word)
        members: dict[str, list[_Life]] = {name: [] for name, count in word.expected.items() if count}
        for life in self._lives.values():
            members.setdefault(life.worker.pool, []).append(life)
        slots = {slot.name: slot for slot in observation.slots}
        return [row for name in sorted(members) for row in self._rows(name, members[name], slots.get(name), word)]

    def _follow_lives(self, observation: Observation, word: Word) -> None:
        before, self._lives = self._lives, {}
        for worker in observation.workers:
            pool, process = self._pools[worker.pool], worker.process
            life = before.pop(process.key, None) or _Life(worker, False, self._now)
            if life.seen == self._now and worker.is_behind(self._target) and process.started > self._began:
                pool.comebacks += not worker.kind.is_child and not worker.is_transient
            life.worker, life.seen, life.is_new = worker, self._now, worker.release == self._target
            self._lives[process.key] = life
            self._accounted.add(worker.root_pid)
            pool.is_scheduled = worker.started_by == SCHEDULER
            if process.pid in word.busy:
                life.excused = self._now
            if worker.is_behind(self._target):
                pool.vacant = self._now
            elif life.ready is None and (
                process.in_loop or not (worker.invocation.shows_loop and self._limits.has_pcntl)
            ):
                life.ready = self._now if self._limits.restarted else min(self._now, process.started + BOOT_SECONDS)
                pool.running_since, pool.has_looped = pool.running_since or self._now, True
        for life in before.values():
            life.unwatched = self._now - life.seen
        self._leaving += [life for life in before.values() if life.is_new]

    def _follow_exits(self, observation: Observation, word: Word) -> None:
        leaving, self._leaving = self._leaving, []
        for life in leaving:
            code, loop = _exit_code(life.worker, observation), word.loops.get(life.worker.process.pid)
            code = loop.status if loop and code is None else code
            # systemd would use up its starts while we waited for a code that changes nothing.
            is_urgent = loop and loop.has_broken_off and life.worker.slot and life.worker.slot.start_limit
            if code is None and self._now - life.seen < _EXIT_CODE_SECONDS and not is_urgent:
                self._leaving.append(life)
            else:
                self._account_for(life, code, loop)
        # A process can come and go between two observations.
        for slot in observation.slots:
            for pid in slot.exits.keys() - self._accounted:
                self._accounted.add(pid)
                if slot.exits[pid] not in (0, MEMORY_EXIT):
                    self._die(slot.name, pid, describe_exit(slot.exits[pid]), None, word.loops.get(pid))

    def _account_for(self, life: _Life, code: int | None, loop: Loop | None) -> None:
        worker, invocation = life.worker, life.worker.invocation
        pool = self._pools[worker.pool]
        # In maintenance mode, Laravel before 13.18 takes --max-time to be up after every sleep.
        age = float("inf") if self._limits.is_down else life.seen - worker.process.started + 0.5
        aged_out = 0 < invocation.number("max-time") <= age
        # Laravel also exits 0 when it has lost a connection, so 0 alone is not enough.
        is_clean = (code == MEMORY_EXIT and worker.kind.takes_jobs) or (code == 0 and invocation.may_leave_soon)
        # On a busy host, one can finish booting, run its jobs and leave between two observations.
        may_have_looped = life.ready or (pool.has_looped and life.unwatched > _UNWATCHED_SECONDS)
        # Laravel arms its timeout for the sleep between two polls as well.
        overslept = code in (None, 1, -signal.SIGKILL) and 0 < invocation.timeout <= min(invocation.sleep, age)
        has_broken_off = bool(loop and loop.has_broken_off)
        is_unclean = bool(code) or (code is None and worker.kind.takes_jobs)
        if not has_broken_off and (is_clean or (code in (0, None) and aged_out) or overslept):
            pool.recycled = worker if life.ready else pool.recycled
            pool.running_since = pool.running_since or life.seen
        elif code is None and invocation.may_leave_soon and may_have_looped and not has_broken_off:
            pool.unexplained = worker
        # When Horizon scales down it also ends workers that are still booting.
        elif worker.kind.is_child and code in (0, None, -signal.SIGTERM) and not has_broken_off:
            return
        elif not life.has_lasted or has_broken_off or (self._limits.is_long and is_unclean):
            when = "while it booted" if life.ready is None else f"after {life.seen - worker.process.started:.1f} s"
            self._die(worker.pool, worker.process.pid, f"{describe_exit(code)} {when}", worker, loop)

    def _die(self, name: str, pid: int, how: str, worker: Worker | None, loop: Loop | None) -> None:
        """A death in a job is judged with that job's other failures, and says nothing against the worker."""
        pool = self._pools[name]
        self.deaths.append(pid)
        if loop and loop.ending_job:
            # Where they come too fast for any worker to last, one that came back and took a job stands for the pool.
            has_come_back = worker and pool.killer and worker.process.started > pool.killed_at - 1
            pool.recycled = worker if has_come_back else pool.recycled
            pool.killed_at = pool.killed_at or self._now
            pool.killer, pool.running_since, pool.has_looped = loop.ending_job, pool.running_since or self._now, True
        else:
            pool.crashes.append(how)
            pool.crashed, pool.running_since, pool.recycled = worker or pool.crashed, None, None

    def _rows(self, name: str, lives: list[_Life], slot: Slot | None, word: Word) -> Iterator[Row]:
        pool, expected = self._pools[name], word.expected.get(name, 0)
        new = [life for life in lives if life.is_new]
        yield from (self._old_row(life, pool, word) for life in lives if not life.is_new)

        sample = new[0].worker if new else pool.recycled or pool.crashed
        poll = max([_poll(sample), *(word.polls.get(life.worker.process.pid, 0) for life in new)])
        if sample and 0 < sample.invocation.timeout <= sample.invocation.sleep:  # None can last a whole poll.
            poll = min(poll, sample.invocation.timeout / 2)
        is_suspect = name in word.suspects and not pool.recycled
        if is_suspect or (self._limits.is_long and pool.crashes):  # See whether the next one dies too.
            poll = max(poll, SUSPECT_SECONDS)
        # After a death, turns are too short a proof for any worker.
        counts_turns = self._limits.counts_turns and not self.deaths and not is_suspect
        for life in new:
            pid, loop = life.worker.process.pid, word.loops.get(life.worker.process.pid)
            life.has_lasted = pid in word.proven or (life.ready is not None and self._now - life.ready >= poll)
            life.is_proven = life.has_lasted or bool(counts_turns and life.ready and loop and loop.is_proven)
        stable = sum(life.is_proven for life in new)
        if sample and sample.kind.is_child and len(new) > pool.most:  # Horizon adds its workers one by one.
            pool.full = self._now
        pool.most = max(pool.most, len(new))
        is_down = slot and slot.is_down and not lives
        is_accounted = all(life.worker.pool != name for life in self._leaving)
        recycling = is_accounted and not is_down and pool.most >= expected and pool.has_recycled(self._now - poll)
        is_proven = recycling or stable >= max(expected, 1)
        pool.full = self._now if is_proven else pool.full
        waited = self._now - max(pool.vacant, pool.full)
        late_by = waited - self._limits.start - (slot.respawn_delay if slot else 60 * pool.is_scheduled)

        if pool.crashes and stable < max(expected, len(new), 1):
            is_hopeless = late_by > poll or word.unstartable.get(name, ("",))[0] == FAIL
            allowed = 2 if self._limits.is_long else _crashes_allowed(pool, sample, slot, bool(word.loops))
            if is_hopeless or is_suspect or len(pool.crashes) >= allowed * max(expected, pool.most, 1):
                times = "again" if is_suspect else f"{len(pool.crashes)} times" if len(pool.crashes) > 1 else "once"
                yield Row("crashed", FAIL, f"died {times}; last it {pool.crashes[-1]}", name, pool.crashed, slot)
                return
        # A worker that recycles is often between two lives. The last one that we saw through stands for it.
        shown = [life for life in new if not recycling or life.ready is not None or self._age(life) > BOOT_SECONDS]
        yield from (self._new_row(life, poll, is_proven, late_by > poll, pool, word) for life in shown)
        for _ in range(expected - (len(lives) - len(new)) - len(shown)):
            if recycling and pool.recycled and pool.killer:
                why = f"{pool.killer} keeps ending it, and its manager has yet to start it again"
                yield Row("missing", PASS, why, name, pool.recycled, slot)
            elif recycling and pool.recycled:
                yield Row("ready", PASS, f"{_basis(pool.recycled)}; recycles cleanly", name, pool.recycled, slot)
            elif name in self._hidden:
                yield Row("unknown", DOUBT, "/proc hides it from this account", name, None, slot)
            elif name in word.unstartable:
                state = "crashed" if slot and slot.state == GAVE_UP else "missing"
                outcome, why = word.unstartable[name]
                if pool.killer and not pool.crashes:
                    outcome, why = DOUBT, f"{why}, after {pool.killer} had ended it"
                yield Row(state, outcome, why, name, None, slot)
            else:
                is_excused = pool.unexplained or pool.is_scheduled or (pool.killer and not pool.crashes)
                outcome = WAIT if late_by < 0 else DOUBT if is_excused else FAIL
                yield Row("missing", outcome, _absence(slot, waited), name, None, slot)

    def _age(self, life: _Life) -> float:
        return self._now - max(life.worker.process.started, self._began)

    def _old_row(self, life: _Life, pool: _Pool, word: Word) -> Row:
        worker, waited = life.worker, self._now - self._began
        if worker.basis == UNKNOWN:
            state, outcome, why = "unknown", DOUBT, f"runs as {worker.user}, and its release cannot be read or inferred"
        elif worker.process.pid in word.unready:
            state, (outcome, why) = "stale", word.unready[worker.process.pid]
        elif pool.comebacks >= 2:
            state, outcome, why = "stale", FAIL, f"{worker.started_by or 'its parent'} keeps starting it on old code"
        elif worker.process.pid in word.busy:
            state, outcome, why = (
                "draining",
                DOUBT if waited > self._limits.drain else WAIT,
                word.busy[worker.process.pid],
            )
        else:
            is_late = self._now - max(self._began, life.excused) >= self._limits.stale
            state, outcome, why = "stale", FAIL if is_late else WAIT, f"{_basis(worker)}; old code, and not leaving"
        return Row(state, outcome, why, worker.pool, worker, worker.slot)

    def _new_row(self, life: _Life, poll: float, is_proven: bool, is_late: bool, pool: _Pool, word: Word) -> Row:
        worker, age = life.worker, self._age(life)
        lived = self._now - worker.process.started
        is_overdue = age > self._limits.start and lived > self._limits.boot
        if life.ready is None and is_overdue:
            state, outcome, why = "starting", FAIL, f"still booting after {lived:.0f} s: it hangs before its loop"
        elif life.ready is None:
            state, outcome, why = "starting", WAIT, "booting"
        elif worker.process.pid in word.unready:
            outcome, why = word.unready[worker.process.pid]
            state, outcome = "starting", FAIL if outcome == WAIT and is_overdue else outcome
        elif life.is_proven and not life.has_lasted:
            told = word.loops[worker.process.pid]
            state, outcome, why = "ready", PASS, f"took {told.turns} turns of its loop in {told.age:.1f} s"
        elif life.has_lasted:
            loop = "in its loop" if worker.process.in_loop else "running"
            state, outcome, why = "ready", PASS, f"{loop} for {self._now - life.ready:.1f} s"
        elif is_proven or worker.is_transient:
            state, outcome, why = (
                "ready",
                PASS,
                "recycles cleanly" if pool.recycled and not pool.killer else "in its loop",
            )
        elif is_late and pool.unexplained:
            state, outcome, why = "unknown", DOUBT, "leaves before a full poll, and its exit code cannot be read"
        else:
            # One that has reached its loop in time gets its full poll.
            state, outcome, why = "starting", FAIL if is_late and age < poll / 2 else WAIT, "has not yet lasted a poll"
        return Row(state, outcome, f"{_basis(worker)}; {why}", worker.pool, worker, worker.slot)


def _crashes_allowed(pool: _Pool, sample: Worker | None, slot: Slot | None, sees_jobs: bool) -> int:
    """For each worker. One crash may be a bad job's doing, so it is never enough."""
    # Horizon waits a minute before a third try. systemd gives up within a second on one that does not boot,
    # and an account without sudo can save it only by switching back first.
    is_limited = slot and slot.start_limit and (sees_jobs or not pool.has_looped)
    return 2 if (sample and sample.kind.is_child) or is_limited else 3


def _poll(worker: Worker | None) -> float:
    return 1 + (worker.invocation.sleep if worker and worker.kind.takes_jobs else 1)


def _basis(worker: Worker) -> str:
    if worker.basis == INFERRED:
        return f"inferred: started {'through current' if worker.release else 'before the switch'}"
    in_cwd = worker.basis != CWD and f"/{worker.release}/" in f"{worker.cwd}/"
    return "cwd and open script" if in_cwd else worker.basis


def _absence(slot: Slot | None, waited: float) -> str:
    if slot and slot.is_down:
        return slot.manager.why_down(slot)
    return f"no process for {waited:.0f} s"


def _exit_code(worker: Worker, observation: Observation) -> int | None:
    remains = observation.table.get(worker.process.pid)
    # A zombie shows its exit code to its own account, and 0 to any other.
    if remains and remains.key == worker.process.key and remains.state == "Z" and privileges.is_own(worker.process):
        return procfs.exit_code(remains.wait_status)
    return worker.slot.exits.get(worker.root_pid) if worker.slot else None
