"""Rules about the jobs in the queues, the ones that failed, and the locks that they left."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from deployer.client.queues import words
from deployer.protocol.queues.snapshot import FailedJob, Failures, Finding, Queue, Severity, Snapshot

if TYPE_CHECKING:
    from deployer.config.queues import Doctor

_MOST_GROUPS, _MOST_LOCKS = 10, 20
_TOO_MANY = (
    "That message means an earlier attempt ended with no exception: it outlasted its timeout or retry_after, "
    "its worker was killed, or it was released, as by a lock or a rate limit, more often than its tries allow."
)


def unserved(snapshot: Snapshot, queue: Queue, _: Doctor) -> Iterator[Finding]:
    if queue.size and not any(snapshot.readers(queue)):
        is_sure, is_due = snapshot.sees_all_hosts, queue.size > (queue.delayed or 0)
        where = "any host" if is_sure else "the hosts that were seen"
        message = f"{queue.label} holds {words.jobs(queue.size)}, and no worker on {where} reads it."
        command = shlex.join(["php", "artisan", "queue:work", queue.connection, f"--queue={queue.name}"])
        fix = f"Add it to a worker's queues, or keep this running: {command}"
        yield Finding("queue-unserved", "error" if is_sure and is_due else "warning", queue.host, message, fix)


def paused(_: Snapshot, queue: Queue, __: Doctor) -> Iterator[Finding]:
    if queue.paused:
        fix = f"Run: {shlex.join(['invoke', 'resume', '--connection', queue.connection, '--queue', queue.name])}"
        message = f"{queue.label} is paused, with {words.jobs(queue.waiting)} waiting."
        yield Finding("queue-paused", "warning", queue.host, message, fix)


def blocked(snapshot: Snapshot, queue: Queue, _: Doctor) -> Iterator[Finding]:
    if queue.blocked_by is not None:
        app = next(host.app for host in snapshot.hosts if host.name == queue.host)
        table = app.connections[queue.connection].table if app else "jobs"
        message = (
            f"Row {queue.blocked_by} of the table {table} has as many attempts as its column can count, "
            f"so every poll of {queue.label} fails on it, and the jobs behind it wait."
        )
        fix = f"Run this SQL: update {table} set attempts = 0 where id = {queue.blocked_by}\n"
        fix += "Then limit that job's tries, or widen the column in a migration."
        yield Finding("queue-blocked", "error", queue.host, message, fix)


def hung(snapshot: Snapshot, settings: Doctor) -> Iterator[Finding]:
    fix = "Run `invoke restart --force`. Then give the job a timeout, and its connections one too."
    for host in snapshot.hosts:
        if stuck := [worker for worker in host.takers if worker.stuck_for]:
            names = words.some(f"{worker.pool} (pid {worker.pid})" for worker in stuck)
            message = (
                f"{names} did not finish a poll in {words.span(stuck[0].stuck_for)}, and the reserved jobs do not "
                "account for that: a worker hangs in a connection, or in a job that was handed out again."
            )
            yield Finding("worker-hung", "error", host.name, message, fix)
    for queue in (queue for queue in snapshot.queues if _is_outlasted(snapshot, queue, settings)):
        readers = list(snapshot.readers(queue))
        names = words.some(f"{worker.pool} (pid {worker.pid} on {host.name})" for host, worker in readers)
        held = words.some(job.name for job in queue.running or []) or "a job"
        message = (
            f"{queue.label} has had {held} reserved for {words.span(queue.expired_for)} past retry_after, "
            f"and its workers have not polled since: {names}. One hangs inside a job."
        )
        yield Finding("worker-hung", "error", readers[0][0].name, message, fix)


def _is_outlasted(snapshot: Snapshot, queue: Queue, settings: Doctor) -> bool:
    """A worker that was there when the job expired, and is free to poll, would have taken it again."""
    if not queue.expired or queue.expired_for <= settings.max_overdue or queue.paused or queue.blocked_by is not None:
        return False
    readers = list(snapshot.readers(queue))
    others = {other.label: other for host, worker in readers for other in snapshot.queues_of(host, worker)}.values()
    is_halted = any(host.has_paused(worker) or (host.app and host.app.down) for host, worker in readers)
    has_priority = any(worker.queues[0] not in queue.names for _, worker in readers)
    if is_halted or (has_priority and any(other.waiting for other in others if other is not queue)):
        return False
    lasting = [worker for _, worker in readers if (worker.uptime or 0) > queue.expired_for]
    return len(lasting) > sum((other.reserved or 0) - other.expired for other in others)


def _has_known_cause(snapshot: Snapshot, queue: Queue, settings: Doctor) -> bool:
    """One that has its own finding, and that more workers would not mend."""
    is_stuck = any(worker.stuck_for for _, worker in snapshot.readers(queue))
    return is_stuck or queue.blocked_by is not None or _is_outlasted(snapshot, queue, settings)


def backlog(snapshot: Snapshot, queue: Queue, settings: Doctor) -> Iterator[Finding]:
    if _has_known_cause(snapshot, queue, settings):
        return
    if queue.waiting > settings.max_waiting or (queue.oldest_wait or 0) > settings.max_wait:
        age = f", the oldest for {words.span(queue.oldest_wait)}" if queue.oldest_wait else ""
        workers = sum(1 for _ in snapshot.readers(queue))
        message = f"{queue.label} has {words.jobs(queue.waiting)} waiting{age}. Its workers: {workers}."
        fix = "Add workers, or see what holds them up with `invoke watch`.\n"
        fix += "If this is usual, raise `doctor.max_waiting` or `doctor.max_wait`."
        yield Finding("backlog", "warning", queue.host, message, fix)


def unmoved(snapshot: Snapshot, queue: Queue, settings: Doctor) -> Iterator[Finding]:
    """A due or expired job moves only when a worker polls its queue, which a busy worker does not."""
    if _has_known_cause(snapshot, queue, settings):
        return
    busy = [
        sum((other.reserved or 0) - other.expired for other in snapshot.queues_of(host, worker))
        for host, worker in snapshot.readers(queue)
    ]
    is_explained = queue.paused or (busy and min(busy) >= len(busy)) or not snapshot.sees_all_hosts
    severity: Severity = "warning" if is_explained else "error"
    if queue.overdue and queue.overdue_for > settings.max_overdue:
        late = words.span(queue.overdue_for)
        message = f"{queue.label} has {words.jobs(queue.overdue)} due for up to {late}, and not moved."
        fix = "No worker is polling this queue. Start one, or see what its workers do with `invoke status`."
        yield Finding("overdue-jobs", severity, queue.host, message, fix)
    elif queue.delayed:
        message = f"{queue.label} has {words.jobs(queue.delayed)} delayed, and not yet due."
        yield Finding("overdue-jobs", "info", queue.host, message, "Nothing: they run when their delay ends.")
    if queue.expired and queue.expired_for > settings.max_overdue:
        message = (
            f"{queue.label} has {words.jobs(queue.expired)} reserved for up to {words.span(queue.expired_for)} "
            "past retry_after: a worker died with one, or still runs it."
        )
        fix = "The next worker to poll this queue takes it again. Start one, and see why the last died: `invoke logs`."
        yield Finding("lost-jobs", severity, queue.host, message, fix)


def failed(failures: Failures, settings: Doctor) -> Iterator[Finding]:
    recent = [job for job in failures.recent if job.age <= settings.failed_window]
    groups: dict[tuple[str, str], list[FailedJob]] = {}
    for job in recent:
        groups.setdefault((job.job, job.exception.partition(":")[0]), []).append(job)
    at_least = "at least " if len(recent) == len(failures.recent) < failures.total else ""
    for newest, *others in sorted(groups.values(), key=len, reverse=True)[:_MOST_GROUPS]:
        times = f"{len(others) + 1} times" if others else "once"
        message = (
            f"{newest.job} failed {at_least}{times} in the last {words.span(settings.failed_window)}: "
            f"{words.clipped(newest.exception, 300)}"
        )
        message += f"\n{_TOO_MANY}" if "attempted too many times" in newest.exception else ""
        fix = (
            f"See `invoke failed --show {newest.id}`. Once it is fixed: invoke retry --class {shlex.quote(newest.job)}"
        )
        yield Finding("failed-jobs", "warning", failures.host, message, fix)


def stuck_locks(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.unread or not snapshot.sees_all_hosts:
        return
    stuck = [lock for lock in snapshot.locks if not any(_may_hold(queue, lock.key) for queue in snapshot.queues)]
    for lock in stuck[:_MOST_LOCKS]:
        harm = "dropped when it is dispatched" if lock.key.startswith("laravel_unique") else "kept from running"
        more = f" There are {len(stuck)} such locks." if len(stuck) > _MOST_LOCKS else ""
        message = f"The lock {lock.key} has no job, and does not expire soon: each such job is {harm}.{more}"
        fix = f"Run: invoke release-lock {shlex.quote(lock.key)}\nThen give the job a $uniqueFor, or ->expireAfter()."
        yield Finding("stuck-lock", "warning", lock.host, message, fix)


def _may_hold(queue: Queue, key: str) -> bool:
    """A unique lock is held from the dispatch on, and an overlap lock only while its job runs."""
    is_unique, owner = key.startswith("laravel_unique"), key.partition(":")[2]
    jobs = [*(queue.running or []), *(queue.queued if is_unique else [])]
    count = queue.size if is_unique or queue.reserved is None else queue.reserved
    # A shared or hashed key does not name its class.
    names_class = "\\" in owner
    return count > len(jobs) or any(
        not names_class or owner.startswith((job.name, job.command or job.name)) for job in jobs
    )
