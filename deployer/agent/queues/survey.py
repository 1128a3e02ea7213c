"""One look at a host: its workers, their managers, and where its app keeps jobs. It changes nothing."""

from __future__ import annotations

import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Sequence

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ...protocol.queues import snapshot
from ..app import App
from ..context import Context
from ..php.queues import stores
from ..processes import horizon, jobs, kinds, procfs, report, restart
from ..processes.census import Observation, Worker
from ..processes.judge import FAIL, WAIT, Row
from ..processes.proof import Watch
from ..processes.slots import Slot
from ..watch import lately
from . import scheduler

# A worker that is between two lives must not make its queue look unserved.
_RESPAWN_SECONDS = 2
_MOST_EXPLAINED = 8


class _Enough(Exception):
    pass


def survey(context: Context, deep: bool = False, patient: bool = True) -> snapshot.Host:
    """With `deep`, also the evidence that only `doctor` needs."""
    live = context.live()
    app = context.app(live)
    if deep:  # While it boots.
        from . import evidence, hangs
    rows = _rows(context, live, _RESPAWN_SECONDS if patient else 0, deep)
    observation = context.census.look()
    described = problem = None
    try:
        described = _with_horizon(_describe(context, app), app, observation)
    except Failure as failure:
        problem = context.describe(failure)
    host = snapshot.Host(
        context.host.ssh,
        context.needs_workers,
        live,
        app=described,
        app_problem=problem,
        workers=_workers(context, rows, observation, deep),
        scheduler=scheduler.examine(context, observation, app) if deep else scheduler.recorded(context),
    )
    if deep:
        stuck = hangs.find(context, observation.workers)
        workers = [replace(worker, stuck_for=stuck.get(worker.pid or 0, 0)) for worker in host.workers]
        host = replace(host, workers=workers, evidence=evidence.gather(context, observation, described))
    return host


def _rows(context: Context, live: str, patience: float, deep: bool) -> list[Row]:
    """The proof's first verdicts. With `deep`, a slot whose workers may keep dying is followed as by `verify`."""
    watch, deadline = Watch(context, live, mode="auto"), time.monotonic() + patience
    # One death is not worth the wait.
    slots = [slot for slot in watch.first.slots if max(len(slot.exits), int(slot.settings.get("NRestarts", 0))) > 1]
    suspects = lately.suspects(context, watch.first._replace(slots=slots), lately.read(context)) if deep else set()
    if suspects:
        context.status(f"A worker of {', '.join(sorted(suspects))} has just died. Seeing whether the next one lasts")

    def stop() -> None:
        waiting = [row for row in watch.rows if row.verdict == WAIT]
        is_whole = all(row.worker for row in waiting) and any(
            row.worker.works_a_queue for row in watch.rows if row.worker
        )
        if (is_whole or time.monotonic() >= deadline) and suspects.isdisjoint(row.pool for row in waiting):
            raise _Enough

    with suppress(_Enough):
        watch.until_settled(stop)
    return watch.rows


def _slot_above(worker: Worker, observation: Observation) -> Slot | None:
    """Its own slot or, under Horizon, its master's."""
    above = {one.pid for one in procfs.ancestors(worker.process, observation.table)} if worker.kind.is_child else ()
    return worker.slot or next((one.slot for one in observation.workers if one.slot and one.process.pid in above), None)


def _workers(context: Context, rows: Sequence[Row], observation: Observation, deep: bool) -> list[snapshot.Worker]:
    writers = Counter(slot.settings.get("stdout_logfile") for slot in observation.slots)
    explained = [row for row in rows if deep and row.verdict == FAIL][:_MOST_EXPLAINED]
    described = []
    for row in rows:
        worker = row.worker
        slot = _slot_above(worker, observation) if worker else row.slot
        one = snapshot.Worker(
            **vars(report.as_worker(row)), failing=row.verdict == FAIL, slot=slot.name if slot else None
        )
        if worker:
            feed, invocation = jobs.feed_of(jobs.app_of(context, worker), worker), worker.invocation
            output = worker.slot.settings.get("stdout_logfile") if worker.slot else None
            one = replace(
                one,
                uptime=round(max(0, observation.at - worker.process.started), 1),
                memory=worker.process.memory,
                takes_jobs=worker.works_a_queue,
                connection=feed.connection,
                queues=list(feed.queues),
                timeout=invocation.timeout,
                memory_limit=int(invocation.number("memory", 128)) << 20,
                recycles=invocation.recycles,
                supervisor=invocation.options.get("supervisor"),
                transient=worker.is_transient,
                last_output=_last_line(output) if output and writers[output] == 1 else "",
            )
        if any(row is other for other in explained):
            why = report.explain([row])
            one = replace(one, fix=why.fix, log=why.detail)
        described.append(one)
    return described


def _last_line(path: str) -> str:
    return read_text(path, 1024).strip().rpartition("\n")[2]


def _describe(context: Context, app: App) -> snapshot.App:
    found = stores.describe(app, context.host.ssh)
    return replace(
        found,
        pcntl=app.facts.pcntl,
        cache_driver=app.facts.cache_driver,
        cache_is_private=app.facts.cache_driver in restart.PRIVATE_CACHES,
        cache_in_release=bool(found.cache_path and context.site.release_of(os.path.realpath(found.cache_path))),
    )


def _with_horizon(found: snapshot.App, app: App, observation: Observation) -> snapshot.App:
    masters = [worker for worker in observation.workers if worker.kind is kinds.HORIZON]
    try:
        known = horizon.records(app) if masters else []
    except Failure as failure:
        return replace(found, horizon_error=failure.message)
    records = [record for record in (horizon.record_of(master, known) for master in masters) if record]
    return replace(
        found,
        horizon_paused=any(record.paused for record in records),
        paused_supervisors=[name for record in records for name, paused in record.pauses.items() if paused],
    )
