"""Rules about limits that must be in order: timeouts, memory, and starts."""

from collections.abc import Iterator

from deployer.client.queues import words
from deployer.protocol.queues.snapshot import Finding, Host, Snapshot, Worker

_MARGIN = 30


def _job_timeouts(snapshot: Snapshot, host: Host, worker: Worker) -> dict[str, float]:
    """A job's own timeout replaces its worker's. They are known for the jobs that were sampled or failed lately."""
    jobs = [job for queue in snapshot.queues_of(host, worker) for job in [*queue.queued, *(queue.running or [])]]
    failed = [
        job
        for failures in snapshot.failures
        for job in failures.recent
        if job.connection == worker.connection and job.queue in worker.queues and job.age < (worker.uptime or 0)
    ]
    own = [(job.name, job.timeout) for job in jobs] + [(job.job, job.timeout) for job in failed]
    return {name: timeout for name, timeout in own if timeout is not None}


def timeouts(snapshot: Snapshot) -> Iterator[Finding]:
    for host in snapshot.hosts:
        slots = {slot.name: slot for slot in host.evidence.slots}
        for worker in host.takers:
            slot, store = slots.get(worker.slot or ""), host.store_of(worker)
            limits = {slot.program if slot else worker.pool: worker.timeout, **_job_timeouts(snapshot, host, worker)}
            for name, timeout in limits.items():
                if store and store.retry_after and not 0 < timeout < store.retry_after:
                    yield _timeout_order(host, worker.connection, store.retry_after, name, timeout)
            longest = max(limits.values())
            if slot and slot.stop_timeout is not None and slot.stop_timeout < longest:
                key = "stopwaitsecs" if slot.manager == "Supervisor" else "TimeoutStopSec"
                message = (
                    f"{slot.program} is killed {slot.stop_timeout:g} s after a stop, but a job may run {longest:g} s."
                )
                fix = f"Set {key}={longest + _MARGIN:g} in {slot.file}, and reload {slot.manager}."
                yield Finding("stop-timeout", "warning", host.name, message, fix)


def _timeout_order(host: Host, connection: str, retry_after: float, name: str, timeout: float) -> Finding:
    has = f"a timeout of {timeout:g} s" if timeout else "no timeout"
    message = f"{name} has {has}, but {connection} hands a job out again after {retry_after:g} s: it can run twice."
    fix = f"Give it a timeout below {retry_after:g}"
    fix += f", or set 'retry_after' => {timeout + _MARGIN:g} for {connection} in config/queue.php." if timeout else "."
    return Finding("timeout-order", "error", host.name, message, fix)


def memory_order(host: Host) -> Iterator[Finding]:
    for slot in host.evidence.slots:
        allowed = sum(worker.memory_limit for worker in host.takers if worker.slot == slot.name)
        if slot.memory_max and allowed >= slot.memory_max:
            message = (
                f"{slot.program} may grow to {words.size(allowed)} by --memory, "
                f"but MemoryMax has it killed mid-job at {words.size(slot.memory_max)}."
            )
            fix = f"Set MemoryMax={2 * allowed >> 20}M in {slot.file}, or lower --memory."
            yield Finding("memory-order", "warning", host.name, message, fix)
    total, ram = sum(worker.memory_limit for worker in host.takers), host.evidence.ram
    if ram and total > ram:
        message = f"By --memory, the workers may grow to {words.size(total)}, and the host has {words.size(ram)}."
        fix = f"Run fewer workers, or set --memory={(ram // 2 // len(host.takers)) >> 20}."
        yield Finding("memory-order", "warning", host.name, message, fix)


def idle_start_limit(host: Host) -> Iterator[Finding]:
    for slot in (slot for slot in host.evidence.slots if slot.manager == "systemd"):
        harm = "so a crash loop never shows as failed."
        interval = max(30, 10 * (slot.respawn_delay + 2))
        fix = f"Under [Unit] in {slot.file}, set StartLimitIntervalSec={interval:g} and StartLimitBurst=10."
        if not slot.start_limit:
            yield Finding("start-limit", "info", host.name, f"{slot.program} has no start limit, {harm}", fix)
        elif slot.start_limit[0] * slot.respawn_delay >= slot.start_limit[1]:
            burst, seconds = slot.start_limit
            message = (
                f"With RestartSec={slot.respawn_delay:g}, {slot.program} cannot pass {burst} starts in {seconds:g} s"
            )
            yield Finding("start-limit", "warning", host.name, f"{message}, {harm}", fix)
