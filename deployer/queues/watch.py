"""`watch`: a series of snapshots, and what only a series can show."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from deployer.agent.wire import Message
from deployer.config.load import Project
from deployer.config.queues import Doctor
from deployer.output.progress import Progress
from deployer.queues import growth, words
from deployer.queues.findings import Finding, ranked
from deployer.queues.growth import Life, Tick
from deployer.queues.line import Line, open_lines
from deployer.queues.rules import app, jobs, workers
from deployer.queues.snapshot import Host, Snapshot
from deployer.queues.survey import Survey

_MOST_POINTS, _MOST_TICKS, _MOST_LIVES = 3600, 20_000, 500
_CRASHED_LOOKS = 3


@dataclass(frozen=True)
class WorkerTrend:
    host: str
    pool: str
    pid: int
    running: bool
    memory: int
    grown: int
    verdict: str


@dataclass(frozen=True)
class WatchReport:
    seconds: float
    findings: list[Finding]
    leaking_jobs: list[str]
    slowing_jobs: list[str]
    failures: int
    restarts: int
    workers: list[WorkerTrend]
    series: dict[str, list[float | None]]

    @property
    def exit_code(self) -> int:
        return int(any(finding.severity != "info" for finding in self.findings))

    def as_dict(self) -> Message:
        return asdict(self)


@dataclass
class Record:
    """What has been seen so far."""

    settings: Doctor
    seconds: float = 0
    series: dict[str, deque[float | None]] = field(default_factory=dict)
    lives: dict[tuple[str, int], Life] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)  # By host, as are the restarts.
    restarts: Counter[str] = field(default_factory=Counter)
    unexplained: Counter[tuple[str, str]] = field(default_factory=Counter)  # Restarts, by host and pool.
    crossed: dict[tuple[str, ...], Finding] = field(default_factory=dict)
    last: Snapshot | None = None
    _empty_looks: Counter[str] = field(default_factory=Counter)
    _exits: dict[str, set[str]] = field(default_factory=dict)

    def add(self, seconds: float, snapshot: Snapshot, looks: dict[str, Message]) -> None:
        before = self.failures.total(), self.restarts.total()
        totals = {found.store: found.total for found in self.last.failures} if self.last else {}
        for found in snapshot.failures:
            self.failures[found.host] += max(0, found.total - totals.get(found.store, found.total))
        for host in (host for host in snapshot.hosts if not host.problem):
            self._follow(host, looks[host.name])
        minutes = max(seconds - self.seconds, 1e-3) / 60
        points = {
            "failures a minute": round((self.failures.total() - before[0]) / minutes, 1),
            "restarts a minute": round((self.restarts.total() - before[1]) / minutes, 1),
        }
        self._plot(points, snapshot)
        self._note_thresholds(snapshot)
        self.seconds, self.last = seconds, snapshot

    def _plot(self, rates: dict[str, float], snapshot: Snapshot) -> None:
        points: dict[str, float | None] = dict(rates)
        for queue in snapshot.queues:
            is_shared_name = sum(other.label == queue.label for other in snapshot.queues) > 1
            label = f"{queue.label} on {queue.host}" if is_shared_name else queue.label
            points |= {f"{label} waiting": queue.waiting, f"{label} oldest wait": queue.oldest_wait}
        for name in dict.fromkeys([*self.series, *points]):  # A store does not list a queue that has emptied.
            self.series.setdefault(name, deque(maxlen=_MOST_POINTS)).append(
                points.get(name, 0 if snapshot.queues else None)
            )

    def _note_thresholds(self, snapshot: Snapshot) -> None:
        for found in app.unreadable(snapshot):
            self.crossed.setdefault((found.id, found.host), found)
        for queue in snapshot.queues:
            for rule in (jobs.backlog, jobs.unmoved):
                for found in (found for found in rule(snapshot, queue, self.settings) if found.severity != "info"):
                    self.crossed[found.id, queue.store, queue.name] = found
        for host in (host for host in snapshot.hosts if not host.problem):
            # One look may fall between two lives of a worker.
            faults = [
                found for rule in (workers.absent, workers.unwell) for found in rule(host) if found.id != "stale-worker"
            ]
            self._empty_looks[host.name] = self._empty_looks[host.name] + 1 if faults else 0
            if self._empty_looks[host.name] >= _CRASHED_LOOKS:
                self.crossed.update({(found.id, host.name): found for found in faults})

    def _follow(self, host: Host, look: Message) -> None:
        earlier = next((one for one in self.last.hosts if one.name == host.name), host) if self.last else host
        pools = {worker.pid: worker.pool for worker in [*earlier.takers, *host.takers]}
        for tick in look["ticks"]:
            for pid, (memory, held) in tick["workers"].items():
                if int(pid) in pools:
                    life = self.lives.setdefault((host.name, int(pid)), Life(host.name, pools[int(pid)], int(pid)))
                    if not life.ticks or (life.ticks[-1].memory, life.ticks[-1].jobs) != (memory, held):
                        life.ticks.append(Tick(tick["at"], memory, held))
                        del life.ticks[:-_MOST_TICKS]
        for key in list(self.lives)[:-_MOST_LIVES]:
            del self.lives[key]
        self._count_restarts(earlier, host, look)

    def _count_restarts(self, earlier: Host, host: Host, look: Message) -> None:
        alive = {worker.pid for worker in host.workers}
        gone = {
            str(worker.pid): worker for worker in earlier.takers if worker.pid not in alive and not worker.transient
        }
        counted = self._exits.setdefault(host.name, set(look["exits"]))
        # The managers also know of processes that came and went between two looks.
        ended = (gone.keys() | look["exits"].keys()) - counted
        counted.update(ended)
        self.restarts[host.name] += len(ended)
        if earlier.release != host.release or (host.app and host.app.down):
            return
        for pid in ended:
            pool, code = look["exits"].get(pid) or (gone[pid].pool, None)
            kin = gone.get(pid) or next(
                (worker for worker in [*host.takers, *earlier.takers] if worker.pool == pool), None
            )
            # Horizon scales down, and a draining worker was asked to leave.
            is_excused = kin and (kin.recycles or kin.kind == "horizon:work" or kin.release != host.release)
            self.unexplained[host.name, pool] += bool(code) or not is_excused

    def report(self) -> WatchReport:
        running = (
            {(host.name, worker.pid) for host in self.last.hosts for worker in host.workers} if self.last else set()
        )
        growths = [(life, growth.growth_of(life)) for life in self.lives.values()]
        trends = [
            WorkerTrend(
                life.host,
                life.pool,
                life.pid,
                (life.host, life.pid) in running,
                life.ticks[-1].memory,
                grown.grown,
                grown.verdict,
            )
            for life, grown in growths
        ]
        found, leaking, slowing = [*self.crossed.values(), *self._rates()], list[str](), list[str]()
        for host in dict.fromkeys(life.host for life in self.lives.values()):
            growing = [(life, grown) for life, grown in growths if life.host == host and grown.verdict == "grows"]
            slower = {
                name: times for life, _ in growths if life.host == host for name, times in growth.slowing(life).items()
            }
            names = growth.culprits(growing)
            leaking, slowing = [*leaking, *names], [*slowing, *slower]
            found += [_leak(host, growing, names, slower)] if growing else []
            found += [_slowing(host, slower, bool(growing))] if slower else []
        return WatchReport(
            round(self.seconds, 1),
            ranked(found, self.settings.ignore),
            list(dict.fromkeys(leaking)),
            list(dict.fromkeys(slowing)),
            self.failures.total(),
            self.restarts.total(),
            trends,
            {name: list(points) for name, points in self.series.items()},
        )

    def _rates(self) -> Iterator[Finding]:
        lasted, allowed = words.span(self.seconds), self.settings.max_failures_per_minute
        if self.failures.total() > allowed * max(1, self.seconds / 60):
            message = f"{words.jobs(self.failures.total())} failed in {lasted}, and {allowed:g} a minute are allowed."
            yield Finding(
                "failed-jobs", "warning", self.failures.most_common()[0][0], message, "See `invoke failed --group`."
            )
        for (host, pool), restarts in self.unexplained.items():
            if workers.is_excessive(restarts, 0):
                message = f"{pool} ended {restarts} times in {lasted}, and no deploy or limit explains it."
                yield Finding(
                    "restart-rate", "warning", host, message, "See why with `invoke doctor` and `invoke logs`."
                )


def _leak(host: str, growing: list[tuple[Life, growth.Growth]], names: list[str], slower: object) -> Finding:
    pools = words.some(f"{life.pool} by {words.size(grown.grown)}" for life, grown in growing)
    cause = f"It grows with {' or '.join(names)}." if names else "No job could be seen to go with it."
    effect = "Jobs slow as the worker ages." if slower else "Jobs were not seen to slow as the worker ages."
    fix = "Look for what that job keeps: a static array, a singleton, a listener that it registers, or the query log."
    return Finding("memory-leak", "warning", host, f"Memory grew steadily: {pools}. {cause} {effect}", fix)


def _slowing(host: str, slower: dict[str, tuple[float, float]], leaks: bool) -> Finding:
    times = words.some(f"{name} from {young:.2f} s to {old:.2f} s" for name, (young, old) in slower.items())
    fix = "Look for state that piles up between jobs. Until it is found, lower --max-time or --max-jobs."
    return Finding(
        "jobs-slowing", "warning" if leaks else "info", host, f"As a worker aged, jobs slowed: {times}.", fix
    )


def watch(
    project: Project, progress: Progress, duration: float | None, interval: float, on_look: Callable[[Record], None]
) -> Record:
    """Until `duration` has passed, or Ctrl-C."""
    record, looks = Record(project.config.doctor), dict[str, Message]()

    def look(line: Line) -> Message:
        looks[line.host] = line.call("sampler:look") if record.last else line.answer()
        return looks[line.host]

    with suppress(KeyboardInterrupt), open_lines(project, progress, "sampler:look") as lines:
        survey, began = Survey(project, lines, deep=False), 0.0
        while True:
            snapshot = survey.read(look)
            began = began or time.monotonic()
            record.add(time.monotonic() - began, snapshot, looks)
            on_look(record)
            if record.seconds >= (duration or float("inf")) or all(line.has_ended for line in lines):
                break
            time.sleep(min(interval, (duration or float("inf")) - record.seconds))
    return record
