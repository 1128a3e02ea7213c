"""`watch`: a series of snapshots, and what only a series can show."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from deployer.client import hosts
from deployer.client.queues import growth, survey, words
from deployer.client.queues.findings import ranked
from deployer.client.queues.growth import WorkerLife
from deployer.client.queues.record import WatchHistory
from deployer.client.queues.rules import workers
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.queues.snapshot import Finding, Host
from deployer.protocol.queues.stores import share_out
from deployer.protocol.queues.watch import Activity, ReadActivity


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

    def as_dict(self) -> dict[str, object]:
        return asdict(self)


def report_of(record: WatchHistory) -> WatchReport:
    running = {(host.name, worker.pid) for host in record.last.hosts for worker in host.workers}
    growths = [(life, growth.growth_of(life)) for life in record.lives.values()]
    trends = [
        WorkerTrend(
            life.host,
            life.pool,
            life.pid,
            (life.host, life.pid) in running,
            life.samples[-1].memory,
            grown.grown,
            grown.verdict,
        )
        for life, grown in growths
    ]
    found, leaking, slowing = [*record.crossed.values(), *_rates(record)], list[str](), list[str]()
    for host in dict.fromkeys(life.host for life in record.lives.values()):
        growing = [(life, grown) for life, grown in growths if life.host == host and grown.verdict == "grows"]
        slower = {
            name: times for life, _ in growths if life.host == host for name, times in growth.slowing(life).items()
        }
        names = growth.culprits(growing)
        leaking, slowing = [*leaking, *names], [*slowing, *slower]
        found += [_leak(host, growing, names, slower)] if growing else []
        found += [_slowing(host, slower, bool(growing))] if slower else []
    return WatchReport(
        round(record.seconds, 1),
        ranked(found, record.settings.ignore),
        list(dict.fromkeys(leaking)),
        list(dict.fromkeys(slowing)),
        record.failures.total(),
        record.restarts.total(),
        trends,
        {name: list(points) for name, points in record.series.items()},
    )


def _rates(record: WatchHistory) -> Iterator[Finding]:
    lasted, allowed = words.span(record.seconds), record.settings.max_failures_per_minute
    if record.failures.total() > allowed * max(1, record.seconds / 60):
        message = f"{words.jobs(record.failures.total())} failed in {lasted}, and {allowed:g} a minute are allowed."
        yield Finding(
            "failed-jobs", "warning", record.failures.most_common()[0][0], message, "See `invoke failed --group`."
        )
    for (host, pool), restarts in record.unexplained.items():
        if workers.is_excessive(restarts, 0):
            message = f"{pool} ended {restarts} times in {lasted}, and no deploy or limit explains it."
            yield Finding("restart-rate", "warning", host, message, "See why with `invoke doctor` and `invoke logs`.")


def _leak(host: str, growing: list[tuple[WorkerLife, growth.Growth]], names: list[str], slower: object) -> Finding:
    pools = words.some(f"{life.pool} by {words.size(grown.grown)}" for life, grown in growing)
    cause = f"It grows with {' or '.join(names)}." if names else "No job could be seen to go with it."
    effect = "Jobs slow as the worker ages." if slower else "Jobs were not seen to slow as the worker ages."
    if not names and any(sample.is_blind for life, _ in growing for sample in life.samples):
        cause, effect = "The queue could not say which jobs ran,", "so none is named."
    fix = "Look for what that job keeps: a static array, a singleton, a listener that it registers, or the query log."
    return Finding("memory-leak", "warning", host, f"Memory grew steadily: {pools}. {cause} {effect}", fix)


def _slowing(host: str, slower: dict[str, tuple[float, float]], leaks: bool) -> Finding:
    times = words.some(f"{name} from {young:.2f} s to {old:.2f} s" for name, (young, old) in slower.items())
    fix = "Look for state that piles up between jobs. Until it is found, lower --max-time or --max-jobs."
    return Finding(
        "jobs-slowing", "warning" if leaks else "info", host, f"As a worker aged, jobs slowed: {times}.", fix
    )


def watch(
    project: Project,
    progress: Progress,
    duration: float | None,
    interval: float,
    on_look: Callable[[WatchHistory], None],
) -> WatchHistory:
    """Until `duration` has passed, or Ctrl-C."""
    record, looks = WatchHistory(project.config.doctor), dict[str, Activity]()

    def look(name: str) -> Host:
        looks[name] = calls[name].result()
        return looks[name].host

    with suppress(KeyboardInterrupt), hosts.Hosts(project, progress) as agents:
        began = 0.0
        while True:
            calls = agents.start(ReadActivity())
            seen = survey.see(agents, look)
            snapshot = replace(survey.read(agents, share_out(seen, deep=False)), hosts=seen)
            began = began or time.monotonic()
            record.add(time.monotonic() - began, snapshot, looks)
            on_look(record)
            if record.seconds >= (duration or float("inf")) or all(agent.ending for agent in agents.each):
                break
            time.sleep(min(interval, (duration or float("inf")) - record.seconds))
    return record
