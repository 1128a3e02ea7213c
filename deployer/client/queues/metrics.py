"""A status in Prometheus's text format. What is unknown has no sample."""

from collections import Counter
from collections.abc import Iterator, Mapping

from deployer.client.queues.overview import Status
from deployer.output.terminal import inert

_HELP = {
    "host_up": "Whether the host could be read.",
    "release_info": "The live release.",
    "maintenance": "Whether the site is in maintenance mode.",
    "scheduler_last_run_age_seconds": "How long ago schedule:run last started.",
    "read_problems": "Hosts and stores that could not be read.",
    "workers": "Workers, by state.",
    "worker_uptime_seconds": "The age of a worker.",
    "worker_memory_bytes": "The resident memory of a worker.",
    "worker_busy": "Whether a worker runs a job.",
    "queue_workers": "Workers that read the queue.",
    "queue_paused": "Whether the queue is paused.",
    "queue_jobs": "Jobs in the queue, by state.",
    "queue_oldest_wait_seconds": "How long the oldest waiting job has waited.",
    "failed_jobs": "Failed jobs on record.",
}
_STATES = ("ready", "starting", "draining", "stale", "crashed", "missing", "unknown")


def _samples(status: Status) -> Iterator[tuple[str, Mapping[str, object], float | None]]:
    yield "read_problems", {}, len(status.problems)
    yield "failed_jobs", {}, status.failed
    for host in status.hosts:
        on = {"host": host.host}
        yield "host_up", on, host.seen
        if host.seen:
            yield "release_info", {**on, "release": host.release}, 1
            yield "maintenance", on, host.maintenance
            yield "scheduler_last_run_age_seconds", on, host.scheduler.last_run_age if host.scheduler else None
            states = Counter(worker.state for worker in host.workers)
            yield from (("workers", {**on, "state": state}, states[state]) for state in _STATES)
        places: Counter[str] = Counter()
        for worker in (worker for worker in host.workers if worker.pid):
            # A pid would start a new series at every restart.
            places[worker.pool] += 1
            labels = {**on, "pool": worker.pool, "index": places[worker.pool]}
            yield "worker_uptime_seconds", labels, worker.uptime
            yield "worker_memory_bytes", labels, worker.memory
            yield "worker_busy", labels, worker.busy
    for queue in status.queues:
        labels = {"host": queue.host, "connection": queue.connection, "queue": queue.name}
        yield "queue_workers", labels, queue.workers
        yield "queue_paused", labels, queue.paused
        yield "queue_oldest_wait_seconds", labels, queue.oldest_wait
        for state in ("waiting", "delayed", "overdue", "reserved", "failed"):
            yield "queue_jobs", {**labels, "state": state}, getattr(queue, state)


def _quoted(value: object) -> str:
    return '"' + inert(str(value)).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def render(status: Status) -> str:
    families: dict[str, list[str]] = {}
    for name, labels, value in _samples(status):
        if value is not None:
            pairs = ",".join(f"{label}={_quoted(text)}" for label, text in labels.items())
            families.setdefault(name, []).append(f"laravel_{name}{pairs and f'{{{pairs}}}'} {value + 0}\n")
    return "".join(
        f"# HELP laravel_{name} {_HELP[name]}\n# TYPE laravel_{name} gauge\n{''.join(samples)}"
        for name, samples in families.items()
    )
