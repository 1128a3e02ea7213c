"""What would be lost by going from the live release's settings to another's: encrypted data, and waiting jobs."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Callable, Iterable, NamedTuple, Sequence

from ...protocol.failure import Failure
from ..app import App
from ..context import Context
from ..fleet import Notice
from ..php import settings as php
from ..processes.census import Observation
from ..site.paths import CONFIG_CACHE
from . import afresh

_HOLDING_NOTHING = (None, "sync", "null", "deferred", "background", "failover")
# Every stock config lists others, such as SQS, that nobody set up.
_ALWAYS_ASKED = ("redis", "database")
_FEEDS: Notice[list[Sequence[str]]] = Notice("feeds")
Feeds = Callable[[], Iterable[Sequence[str]]]


class NewKey(Failure):
    pass


class Uncounted(Failure):
    """The old queue cannot be read. It may be gone for good, or only for now, with jobs in it."""


class Move(NamedTuple):
    """Queues of one connection that the workers would no longer read."""

    connection: str
    successor: str  # The connection that they would read in its place.
    parts: list[str]  # What differs, such as "prefix".
    queues: list[str]  # Those that are known to be read now.
    is_whole: bool  # Any other queue there is left as well.
    renamed: list[str]  # Those that would not be read even if the successor is the same store by another name.

    def loss(self, jobs: str, kind: type[Failure] = Failure, detail: str = "") -> Failure:
        prefix = "Redis's prefix follows APP_NAME unless REDIS_PREFIX is set. " * ("prefix" in self.parts)
        message = f"This changes the queue's {' and '.join(self.parts)}, {jobs} would never run."
        return kind(message, f"{prefix}If the queue is meant to move, let it run empty first.", detail)


def feeds_in(observation: Observation) -> list[Sequence[str]]:
    """The connection and the queues that each worker's command names. Empty means the default."""
    commands = [
        *(worker.invocation for worker in observation.workers),
        *(slot.launch.invocation for slot in observation.slots),
    ]
    takers = [command for command in commands if command and command.kind.takes_jobs]
    return [(next(iter(each.arguments), ""), each.options.get("queue") or "") for each in takers]


def fleet_feeds(context: Context, observation: Observation) -> Feeds:
    """Every host must call this. Only one that needs the answer waits for the others."""
    fleet = context.fleet
    fleet.tell(_FEEDS, feeds_in(observation))
    return lambda: [feed for posted in fleet.hear(_FEEDS, fleet.hosts).values() for feed in posted]


def find(context: Context, live: App, new: App, feeds: Feeds) -> list[Failure]:
    if live.boots:
        return _of_key(live, new) + _of_jobs(live, new, feeds)
    with afresh.booted(context, context.site.release_of(new.directory) or "") as (stand_in, _):
        try:
            php.take_config(stand_in, f"{live.directory}/{CONFIG_CACHE}")
        except Failure:  # This may be the fix, and nothing shows that it loses anything.
            context.note("The live release does not boot, so we cannot tell whether its key or its queue changes.")
            return []
        context.note("The live release does not boot, so its key and its queue are taken from its cached config.")
        return _of_key(stand_in, new) + _of_jobs(stand_in, new, feeds)


def _of_key(live: App, new: App) -> list[Failure]:
    """Tried for real, so that the cipher counts too, and APP_PREVIOUS_KEYS only where Laravel reads it."""
    payload = php.encrypt(live)
    if not payload or php.can_decrypt(new, payload):
        return []
    message = "This changes APP_KEY or its cipher, and nothing that the live release encrypted could be read again."
    return [NewKey(message, "Put the old key back, or on Laravel 11 and later list it in APP_PREVIOUS_KEYS.")]


def _of_jobs(live: App, new: App, feeds: Feeds) -> list[Failure]:
    before, after = php.queues(live), php.queues(new)
    lost: list[Failure] = []
    for move in moves(before, after, feeds()) if before != after else []:
        try:
            counts = _stranded(live, new, move)
        except Failure as why:
            if move.queues:  # Otherwise no worker reads it, and it may never have been set up.
                jobs = f"and the old queue cannot be read. Any job that waits on `{move.connection}`"
                lost.append(move.loss(jobs, Uncounted, why.detail or why.message))
            continue
        if total := sum(counts.values()):
            jobs = f"{total} {'job that waits' if total == 1 else 'jobs that wait'} in {', '.join(sorted(counts))}"
            lost.append(move.loss(f"so {jobs} on `{move.connection}`"))
    return lost


def of_default_queue(live: App, new: App) -> list[Failure]:
    """For env-push, where a move is more often a slip than meant, whether or not a job waits just now."""
    found = moves(php.queues(live), php.queues(new), []) if live.boots else []
    return [move.loss("so the jobs that wait there") for move in found if move.queues]


def moves(old: php.Queues, new: php.Queues, feeds: Iterable[Sequence[str]]) -> list[Move]:
    """`feeds` are those of the workers."""
    feeds = [("", ""), *feeds]
    before, after = _read(old, feeds), _read(new, feeds)
    known = {_store(new, name) for name in new.connections}
    found: dict[str, Move] = {}
    for name in sorted(old.connections, key=lambda name: name != old.default):
        place, store = old.connections[name].place, _store(old, name)
        queues = before.get(store, set())
        if place.get("driver") in _HOLDING_NOTHING or not (queues or place["driver"] in _ALWAYS_ASKED):
            continue
        is_whole = store not in known or bool(queues and store not in after)
        has_moved = name in new.connections and (_store(new, name) != store or not is_whole)
        successor = name if has_moved else new.default
        renamed = sorted(queues - after.get(_store(new, successor), set()))
        there = new.connection(successor).place
        parts = [part for part in sorted({*place, *there}) if place.get(part) != there.get(part)]
        if is_whole:
            parts = ["driver"] if "driver" in parts else parts
            found.setdefault(store, Move(name, successor, parts, sorted(queues), True, renamed))
        elif queues - after.get(store, set()):
            left = sorted(queues - after[store])
            found.setdefault(store, Move(name, successor, ["name"], left, False, left))
    return list(found.values())


def _store(queues: php.Queues, connection: str) -> str:
    return json.dumps(queues.connection(connection).place, sort_keys=True)


def _read(queues: php.Queues, feeds: Iterable[Sequence[str]]) -> dict[str, set[str]]:
    """The queues that workers with those commands read, by store."""
    read: dict[str, set[str]] = {}
    for connection, names in feeds:
        connection = connection or queues.default
        for member in queues.connection(connection).members or [connection]:
            if member in queues.connections:
                named = names or queues.connections[member].queue
                read.setdefault(_store(queues, member), set()).update(named.split(","))
    return read


def _stranded(live: App, new: App, move: Move) -> dict[str, int]:
    """Jobs that the new settings can see too are not stranded: it is the same store by another name, or a copy."""
    first, seen = php.waiting(live, move.connection, move.queues, move.is_whole), {}
    if not first:
        return {}
    with suppress(Failure):
        seen = php.waiting(new, move.successor, sorted(set(first) - set(move.renamed)))
    counts = {}
    for name, still in php.waiting(live, move.connection, list(first)).items():  # Workers are taking them meanwhile.
        if name not in seen or {*first[name].ids, *still.ids}.isdisjoint(seen[name].ids):
            counts[name] = still.count
    return counts
