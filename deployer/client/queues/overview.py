"""What `status` returns, made from a snapshot."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

from deployer.client.queues.rules.app import unreadable
from deployer.protocol.queues.snapshot import Host, Queue, Snapshot, Worker


@dataclass(frozen=True)
class WorkerStatus:
    pid: int | None
    pool: str
    kind: str | None
    release: str | None
    state: str
    uptime: float | None
    memory: int | None
    connection: str
    queues: list[str]
    busy: bool | None  # None when it cannot be told.
    job: str | None
    possible_jobs: list[str]  # A queue does not record which worker took a job.


@dataclass(frozen=True)
class SchedulerStatus:
    last_run_age: float
    release: str


@dataclass(frozen=True)
class HostStatus:
    host: str
    release: str | None
    seen: bool
    maintenance: bool
    workers: list[WorkerStatus]
    scheduler: SchedulerStatus | None = None  # None when no run is on record.


@dataclass(frozen=True)
class QueueStatus:
    """None stands for unknown."""

    host: str
    connection: str
    name: str
    workers: int
    paused: bool
    waiting: int
    delayed: int | None
    overdue: int | None
    reserved: int | None
    failed: int | None
    oldest_wait: float | None
    exact: bool  # Whether the split between waiting and delayed was counted, not estimated.
    failed_exact: bool


@dataclass(frozen=True)
class Status:
    hosts: list[HostStatus]
    queues: list[QueueStatus]
    failed: int | None
    problems: list[dict[str, str]]

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0

    def as_dict(self) -> dict[str, object]:
        return asdict(self)


def status_of(snapshot: Snapshot) -> Status:
    hosts = [
        HostStatus(
            host.name,
            host.release,
            not host.problem,
            bool(host.app and host.app.down),
            [_worker(snapshot, host, worker) for worker in host.workers],
            next((SchedulerStatus(round(run.age, 1), run.release) for run in host.scheduler.runs), None),
        )
        for host in snapshot.hosts
    ]
    queues = [_queue(snapshot, queue) for queue in [*snapshot.queues, *_with_failures_only(snapshot)]]
    failed = sum(failures.total for failures in snapshot.failures) if snapshot.failures else None
    problems = [{"host": found.host, "message": found.message, "fix": found.fix} for found in unreadable(snapshot)]
    return Status(hosts, queues, failed, problems)


def _failed_counts(snapshot: Snapshot) -> Iterator[tuple[Queue, int]]:
    """Each queue that failed jobs came from, as if it were empty, and how many."""
    for failures in snapshot.failures:
        app = next(host.app for host in snapshot.hosts if host.name == failures.host)
        scale = failures.total / max(1, sum(one.count for one in failures.newest))
        for one in failures.newest:
            connection, name = one.connection, one.queue
            store = app.connections[connection].id if app and connection in app.connections else ""
            yield (
                Queue(failures.host, store, connection, name, 0, 0, 0, reserved=0, oldest_wait=0),
                round(one.count * scale),
            )


def _with_failures_only(snapshot: Snapshot) -> list[Queue]:
    """A store lists only the queues that hold jobs."""
    listed = {(queue.store, name) for queue in snapshot.queues for name in queue.names}
    searched = {queue.store for queue in snapshot.queues if queue.overdue is not None and not snapshot.unread}
    found = {(queue.store, queue.name): queue for queue, _ in _failed_counts(snapshot) if queue.store in searched}
    return [queue for key, queue in found.items() if key not in listed]


def _queue(snapshot: Snapshot, queue: Queue) -> QueueStatus:
    readers = list(snapshot.readers(queue))
    counts = [
        count for other, count in _failed_counts(snapshot) if other.store == queue.store and other.name in queue.names
    ]
    return QueueStatus(
        queue.host,
        queue.connection,
        queue.name,
        workers=len(readers),
        paused=queue.paused or (bool(readers) and all(host.has_paused(worker) for host, worker in readers)),
        waiting=queue.waiting,
        delayed=queue.delayed,
        overdue=queue.overdue,
        reserved=queue.reserved,
        oldest_wait=queue.oldest_wait,
        exact=queue.exact,
        failed=sum(counts) if snapshot.failures else None,
        failed_exact=all(failed.total == sum(one.count for one in failed.newest) for failed in snapshot.failures),
    )


def _logged_job(worker: Worker, held: Iterable[str]) -> str | None:
    """The job that its own log says it has begun, in the words of Laravel 8, of later ones, or of --json."""
    line = worker.last_output
    if not re.search(r'RUNNING$|\] Processing: |"status":"starting"', line):
        return None
    return max((name for name in held if name in line or json.dumps(name) in line), key=len, default=None)


def _worker(snapshot: Snapshot, host: Host, worker: Worker) -> WorkerStatus:
    process = worker.pid, worker.pool, worker.kind, worker.release, worker.state, worker.uptime, worker.memory
    return WorkerStatus(*process, worker.connection, worker.queues, *_activity(snapshot, host, worker))


def _activity(snapshot: Snapshot, host: Host, worker: Worker) -> tuple[bool | None, str | None, list[str]]:
    """Whether it is busy, with which job, and with which it may be."""
    queues = snapshot.queues_of(host, worker)
    if not queues or any(queue.running is None for queue in queues):
        return None, None, []
    held = Counter(job.name for queue in queues for job in queue.running or [])
    if job := _logged_job(worker, held):
        return True, job, [job]
    peers = {id(peer): peer for queue in queues for _, peer in snapshot.readers(queue)}.values() if held else ()
    logged = [_logged_job(peer, held) for peer in peers]
    unclaimed = held - Counter(filter(None, logged))
    has_ended = re.search(r"(DONE|FAIL)$|\] (Processed|Failed): ", worker.last_output)
    if not has_ended and any(len(queue.running or []) < (queue.reserved or 0) for queue in queues):
        return None, None, []  # It may hold one of those that were not read.
    if has_ended or not unclaimed:
        return False, None, []
    is_sure = unclaimed.total() == logged.count(None) and not any(queue.expired for queue in queues)
    job = next(iter(unclaimed)) if is_sure and len(unclaimed) == 1 else None
    return is_sure or None, job, sorted(unclaimed)
