"""What a worker's queues say about it, read through the release that it runs."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Dict, NamedTuple, Optional

from ...protocol.failure import Failure
from ..app import App
from ..php import workers as php
from .census import Worker
from .kinds import Invocation

if TYPE_CHECKING:
    from ..context import Context

# Names by id. None when the driver cannot tell.
Jobs = Optional[Dict[str, str]]


class Feed(NamedTuple):
    """Where a worker takes its jobs from."""

    connection: str
    queues: tuple[str, ...]
    block_for: float | None = None
    retry_after: float | None = None

    def longest_poll(self, invocation: Invocation) -> float:
        return invocation.sleep + invocation.number("rest") + (self.block_for or 0) * len(self.queues)


def app_of(context: Context, worker: Worker) -> App:
    """The worker's own release if that still boots, since its settings are the ones that the worker uses."""
    releases = [worker.release, context.site.current()]
    apps = [context.app(release) for release in releases if release]
    return next((app for app in apps if app.boots), apps[-1])


def feed_of(app: App, worker: Worker) -> Feed:
    return feed_for(app, worker.invocation)


def feed_for(app: App, invocation: Invocation) -> Feed:
    if not app.boots or not invocation.kind.takes_jobs:
        return Feed("", ())
    connection = next(iter(invocation.arguments), app.facts.queue)
    settings = app.facts.connection(connection)
    queues = invocation.options.get("queue") or settings.queue
    if settings.members:  # A worker reads only the first connection of a failover.
        connection, settings = settings.members[0], app.facts.connection(settings.members[0])
    return Feed(connection, tuple(queues.split(",")), settings.block_for, settings.retry_after)


def reserved(app: App, feed: Feed) -> Jobs:
    try:
        return php.reserved(app, feed.connection, feed.queues)
    except Failure:
        return None


class Reservations:
    """Spares the queue during a long drain. Only "some job is reserved" is ever reused: it makes us wait, not act."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._known: dict[tuple[App, Feed], tuple[float, Jobs]] = {}

    def of(self, app: App, feed: Feed) -> Jobs:
        now = time.monotonic()
        asked, held = self._known.get((app, feed), (0, None))
        if not held or now - asked > min(1, (now - self._began) / 20):
            held = reserved(app, feed) if feed.queues else None
            self._known[app, feed] = now, held
        return held


def describe(jobs: dict[str, str]) -> str:
    """A queue does not record which worker took which job."""
    names = sorted(set(jobs.values()))
    return f"finishing {' or '.join(names[:3])}{' or another job' if len(names) > 3 else ''}"
