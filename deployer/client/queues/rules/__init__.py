"""The rules of `doctor`: pure functions of a snapshot. docs/reference/findings.md explains each id."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deployer.client.queues.findings import Diagnosis, ranked
from deployer.client.queues.rules import app, jobs, limits, memory, scheduler, workers
from deployer.protocol.queues.snapshot import Snapshot

if TYPE_CHECKING:
    from deployer.config.queues import Doctor

_OF_HOST = (
    workers.absent,
    workers.unwell,
    workers.habits,
    workers.run_by_root,
    workers.restart_rate,
    limits.idle_start_limit,
    limits.memory_order,
    memory.oom_kill,
    app.inline_jobs,
    app.stale_config,
    app.cache_unshared,
    app.halted,
    app.missing_table,
    app.development_settings,
    app.unsafe_store,
    scheduler.stopped,
    scheduler.pinned,
    scheduler.gaps,
    scheduler.twice_on_host,
    scheduler.failing,
)
_OF_QUEUE = (jobs.unserved, jobs.paused, jobs.blocked, jobs.backlog, jobs.unmoved)
_OF_SITE = (
    app.unreadable,
    app.clock_drift,
    limits.timeouts,
    jobs.stuck_locks,
    scheduler.absent,
    scheduler.twice_in_fleet,
    scheduler.stuck,
    scheduler.broken,
)


def diagnose(snapshot: Snapshot, settings: Doctor) -> Diagnosis:
    found = [finding for rule in _OF_SITE for finding in rule(snapshot)]
    found += [finding for host in snapshot.hosts if not host.problem for rule in _OF_HOST for finding in rule(host)]
    found += [finding for queue in snapshot.queues for rule in _OF_QUEUE for finding in rule(snapshot, queue, settings)]
    found += [finding for host in snapshot.hosts for finding in host.evidence.findings]
    found += jobs.hung(snapshot, settings)
    found += [finding for failures in snapshot.failures for finding in jobs.failed(failures, settings)]
    return Diagnosis(ranked(found, settings.ignore))
