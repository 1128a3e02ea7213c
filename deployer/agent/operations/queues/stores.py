"""Reading the queues, the failed jobs and the locks. It changes nothing."""

from __future__ import annotations

from contextlib import contextmanager
from dataclasses import replace
from typing import Iterator

from ....protocol.failure import Failure
from ....protocol.queues.snapshot import LOCK_KINDS, Lock, Queue, Snapshot
from ....protocol.queues.stores import ReadStores, Source
from ...context import Context
from ...php.queues import stores as php
from ...queues import payloads
from . import answers_redacted

_RECENT_FAILURES = 200
_PING_REPLIES = "deployer-ping-"


@answers_redacted(ReadStores)
def read_stores(context: Context, request: ReadStores) -> Snapshot:
    app, host, found = context.app(context.live()), context.host.ssh, Snapshot([])

    def note(what: str, why: str) -> None:
        found.unread.append((host, context.redact(f"Could not read {what}: {why}")))

    @contextmanager
    def reading(what: str, matters: bool = True) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if matters:
                note(what, failure.detail.partition("\n")[0] or failure.message)

    for source in request.sources:
        connection, names, is_redis = source.connection, list(source.known), source.store.driver == "redis"
        with reading(f"the names of the queues of {connection}", source.in_use):
            names += sorted(set(php.names(app, connection) if is_redis else ()).difference(names))
        with reading(f"the queue connection {connection}", source.in_use):
            for one in (php.redis_queues if is_redis else php.queues)(app, connection, names, request.sample):
                if one.error:
                    note(f"{connection}:{one.counts.name}", one.error)
                elif not one.counts.name.startswith(_PING_REPLIES):
                    found.queues.append(_queue(host, source, one))
    if request.can_pause:
        with reading("the pauses in the cache"):
            for index, queue in enumerate(found.queues):
                found.queues[index] = replace(queue, paused=php.is_paused(app, queue.connection, queue.name))
    if request.failed:
        with reading("the failed jobs"):
            found.failures.append(php.summary(app, host, request.failed, _RECENT_FAILURES if request.deep else 0))
    if request.locks:
        with reading("the locks"):
            owners = sorted(php.locks(app, request.locks_among).items())
            found.locks.extend(Lock(host, key, owner) for key, owner in owners if key.startswith(LOCK_KINDS))
    return found


def _queue(host: str, source: Source, reading: php.Reading) -> Queue:
    counts, waiting = reading.counts, list(map(payloads.parse, reading.waiting))
    if reading.read_at:
        stamp = next(filter(None, (job.ready_at for job in waiting)), None)
        wait = round(max(0, reading.read_at - stamp), 1) if stamp else None if counts.waiting else 0
        counts = replace(counts, oldest_wait=wait)
    return Queue(
        host,
        source.store.id,
        source.known.get(counts.name, source.connection),
        running=None if reading.running is None else list(map(payloads.parse, reading.running)),
        queued=[*waiting, *map(payloads.parse, reading.delayed)],
        **vars(counts),
    )
