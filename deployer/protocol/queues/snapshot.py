"""All that was seen of a site's queues at one moment, as plain values. Sizes are in bytes, times in seconds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, Literal, Sequence

from ..failure import Problem
from .schedule import Scheduler

Severity = Literal["error", "warning", "info"]
LOCK_KINDS = ("laravel_unique_job:", "laravel-queue-overlap:")


@dataclass(frozen=True)
class Worker:
    """A process, or the place of one that should run: then it has no pid."""

    pool: str
    state: str = "ready"
    evidence: str = ""
    failing: bool = False
    kind: str | None = "queue:work"
    pid: int | None = None
    release: str | None = None
    user: str | None = None
    slot: str | None = None
    uptime: float | None = None
    memory: int | None = None
    takes_jobs: bool = False
    connection: str = ""
    queues: list[str] = field(default_factory=list)
    timeout: float = 60
    memory_limit: int = 128 << 20
    recycles: bool = False
    transient: bool = False
    last_output: str = ""  # From a log that it alone writes.
    fix: str = ""
    log: str = ""
    supervisor: str | None = None  # Horizon's.
    cwd: str | None = None
    stuck_for: float = 0  # For how long it was watched, and neither polled nor had a job.


@dataclass(frozen=True)
class Slot:
    name: str
    manager: str
    file: str
    user: str = ""
    stop_timeout: float | None = None
    memory_max: int | None = None
    respawn_delay: float = 0
    start_limit: Sequence[float] | None = None  # So many starts in so many seconds.
    max_time: float = 0
    leaves_at_will: bool = False  # A clean exit at any moment is explained, as by --max-jobs.
    exits: list[str] = field(default_factory=list)  # How its processes ended in the last `window`.
    window: float = 600

    @property
    def program(self) -> str:
        """The name that its siblings share."""
        return self.name.partition(":")[0].partition("@")[0]


@dataclass(frozen=True)
class Store:
    """Where a queue connection, the failed jobs or the locks are kept."""

    driver: str
    id: str = ""  # Equal wherever the same data is meant. Empty when the store could not be reached.
    error: str = ""
    table: str = ""
    missing: bool = False
    queue: str = "default"
    retry_after: float | None = None
    packs_with: str = ""  # The phpredis options that change a value on its way.
    is_sqlite: bool = False

    @property
    def is_readable(self) -> bool:
        return bool(self.id) and not self.missing and self.driver not in ("sync", "null", "deferred", "background")


@dataclass(frozen=True)
class App:
    default: str
    connections: dict[str, Store]
    failed: Store
    locks: Store
    environment: str = "production"
    debug: bool = False
    pcntl: bool = True
    down: bool = False
    down_error: str = ""  # Why it is not known whether the site is down.
    can_pause: bool = False
    horizon_paused: bool = False
    horizon_error: str = ""  # Why it is not known whether Horizon is paused.
    cache_driver: str = "redis"
    cache_path: str | None = None
    cache_is_private: bool = False
    cache_in_release: bool = False
    paused_supervisors: list[str] = field(default_factory=list)
    config_cache: str | None = None
    logs: list[str] = field(default_factory=list)
    sqlite_waits: bool = False  # By its own config, a transaction takes its write lock first.


@dataclass(frozen=True)
class SlotKills:
    """A slot, and the systemd unit that it runs in: its own, or Supervisor's."""

    slot: str
    file: str = ""
    unit: str = ""
    result: str = ""
    policy: str = ""
    restarts: int = 0
    own_count: int | None = 0  # Kills in the unit since its start, or in all of its template's since the boot.
    slice_count: int | None = 0
    killed: list[int] = field(default_factory=list)  # Its processes that ended by SIGKILL, from whomever.
    others_killed: list[int] = field(default_factory=list)  # Those of its manager's other slots.

    @property
    def is_shared(self) -> bool:
        return self.unit != self.slot


@dataclass(frozen=True)
class MemoryKills:
    total: int | None = 0  # Since the boot. A count is None where it cannot be read.
    uptime: float = 0
    log: list[str] = field(default_factory=list)  # Empty where the kernel's log is closed to us.
    places: list[SlotKills] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    host: str
    message: str
    fix: str


@dataclass(frozen=True)
class Evidence:
    findings: list[Finding] = field(default_factory=list)  # What needs no rule: mostly a deploy's own checks.
    slots: list[Slot] = field(default_factory=list)
    switch_ages: list[float] = field(default_factory=list)
    ram: int | None = None
    memory: MemoryKills = field(default_factory=MemoryKills)
    env_age: float | None = None
    config_age: float | None = None
    sqlite_waits: bool = True  # Also by our lines in the cached config.


@dataclass(frozen=True)
class Host:
    name: str
    needs_workers: bool = True
    release: str | None = None
    problem: Problem | None = None  # Why nothing else is known.
    app: App | None = None
    app_problem: Problem | None = None
    workers: list[Worker] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    clock: tuple[float, float] | None = None  # The least and the most that it can be ahead of ours.
    scheduler: Scheduler = field(default_factory=Scheduler)

    @property
    def takers(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.takes_jobs]

    def store_of(self, worker: Worker) -> Store | None:
        return self.app.connections.get(worker.connection) if self.app else None

    def has_paused(self, worker: Worker) -> bool:
        """Whether Horizon has. A worker that is not Horizon's goes on."""
        app, is_horizons = self.app, worker.kind == "horizon:work"
        return bool(app and is_horizons and (app.horizon_paused or worker.supervisor in app.paused_supervisors))

    def connections_in_use(self) -> dict[str, Store]:
        """A stock config also lists connections that were never set up."""
        if not self.app:
            return {}
        names = [*(worker.connection for worker in self.takers), self.app.default]
        unknown = Store("unknown", error="config/queue.php has no connection of that name.")
        # Laravel takes these two for the driver that drops every job.
        known = {"": Store("null"), "null": Store("null"), **self.app.connections}
        return {name: known.get(name, unknown) for name in names}


@dataclass(frozen=True)
class Job:
    name: str
    command: str = ""
    timeout: float | None = None
    ready_at: float | None = None


@dataclass(frozen=True)
class QueueCounts:
    """A count is None where the driver does not give it."""

    name: str
    waiting: int = 0
    delayed: int | None = None
    overdue: int | None = None
    overdue_for: float = 0
    reserved: int | None = None
    expired: int = 0
    expired_for: float = 0
    oldest_wait: int | float | None = None
    exact: bool = True
    alias: str | None = None  # `{mail}` for `mail`, or the reverse, where Laravel adds a cluster's hash tag itself.
    blocked_by: int | None = None  # The id of a row whose count of attempts cannot be raised.


@dataclass(frozen=True)
class QueueOrigin:
    host: str  # The one that read it.
    store: str
    connection: str


@dataclass(frozen=True)
class Queue(QueueCounts, QueueOrigin):
    paused: bool = False
    running: list[Job] | None = None
    queued: list[Job] = field(default_factory=list)  # The first few that wait or are delayed.

    @property
    def names(self) -> set[str]:
        return {self.name, self.alias or self.name}

    @property
    def label(self) -> str:
        return f"{self.connection}:{self.name}"

    @property
    def size(self) -> int:
        return self.waiting + (self.delayed or 0) + (self.overdue or 0) + (self.reserved or 0)

    def is_read_by(self, worker: Worker, store: Store | None) -> bool:
        return store is not None and store.id == self.store and not self.names.isdisjoint(worker.queues)


@dataclass(frozen=True)
class FailedJob:
    id: str
    connection: str
    queue: str
    job: str
    exception: str
    timeout: int | None
    age: int


@dataclass(frozen=True)
class FailedCount:
    connection: str
    queue: str
    count: int


@dataclass(frozen=True)
class Failures:
    host: str
    store: str
    total: int
    newest: list[FailedCount] = field(default_factory=list)
    recent: list[FailedJob] = field(default_factory=list)


@dataclass(frozen=True)
class Lock:
    """One that does not expire soon."""

    host: str
    key: str
    owner: str = ""


@dataclass(frozen=True)
class Snapshot:
    hosts: list[Host]
    queues: list[Queue] = field(default_factory=list)
    failures: list[Failures] = field(default_factory=list)
    locks: list[Lock] = field(default_factory=list)
    unread: list[tuple[str, str]] = field(default_factory=list)  # A host, and what it could not read.
    all_hosts: bool = True

    @property
    def sees_all_hosts(self) -> bool:
        return self.all_hosts and all(host.app for host in self.hosts)

    def readers(self, queue: Queue) -> Iterator[tuple[Host, Worker]]:
        for host in self.hosts:
            for worker in host.takers:
                if queue.is_read_by(worker, host.store_of(worker)):
                    yield host, worker

    def queues_of(self, host: Host, worker: Worker) -> list[Queue]:
        return [queue for queue in self.queues if queue.is_read_by(worker, host.store_of(worker))]
