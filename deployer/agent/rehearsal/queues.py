"""The queues' part: the release can read the jobs that wait, and a worker can run on it."""

from __future__ import annotations

from collections import Counter
from typing import Iterable, NamedTuple, Sequence

from ...protocol.failure import Failure
from ...protocol.programs import log
from ..php.app import Facts
from ..php.rehearsal import questions as php
from ..php.rehearsal.questions import Fault
from .code import Live, confirmed
from .runner import Runner

_READABLE = ("redis", "database")
_WITHOUT_WORKERS = (None, "sync", "null", "deferred", "background")
# For each connection: so many jobs, and for so many seconds. A release that removes no file gets only a glance.
_GLANCE, _SEARCH = (1_000, 0.1), (100_000, 3)
WAYS_OUT = (
    "Keep the old class until those jobs have run: an empty subclass of the new one will do. "
    "Or let them run, or delete them, before you deploy."
)


class Jobs(NamedTuple):
    counts: Counter[str]  # How many name each class.
    unreadable: dict[str, Fault]
    read: int
    unread: int
    unseen: list[str]  # Why a connection that is in use could not be read.

    @property
    def extent(self) -> str:
        of = f" of about {self.read + self.unread:,}" if self.unread else ""
        return f"{self.read:,}{of} waiting {'job' if self.read == 1 and not of else 'jobs'}"


def in_use(facts: Facts, feeds: Iterable[Sequence[str]]) -> dict[str, list[str]]:
    """The connections that the app sends to or workers read, with their known queues."""
    used: dict[str, list[str]] = {}
    for named, queues in [("", ""), *feeds]:
        name = named or facts.queue
        if facts.connection(name).driver not in _WITHOUT_WORKERS:
            used.setdefault(name, []).extend((queues or facts.connection(name).queue).split(","))
    return used


def read(release: Runner, feeds: Sequence[Sequence[str]], is_thorough: bool) -> Jobs:
    counts: Counter[str] = Counter()
    facts, unseen = release.app.facts, []
    used, read, unread, stores = in_use(facts, feeds), 0, 0, []
    for name in dict.fromkeys([*used, *(facts.queues if is_thorough else [])]):
        if facts.connection(name).driver not in _READABLE:
            unseen += [f"{name}: only Redis and a database can be read"] if name in used else []
            continue
        queues = used.get(name, [facts.connection(name).queue])
        try:
            found = php.waiting(release.app, name, queues, is_thorough, *(_SEARCH if is_thorough else _GLANCE))
        except Failure as failure:  # Every stock config lists connections that nobody set up.
            log.debug("The jobs on %s cannot be read: %s", name, failure.detail or failure.message)
            unseen += [f"{name}: {(failure.detail or failure.message).splitlines()[0]}"] if name in used else []
            continue
        if found not in stores:  # Two connections often differ only in `retry_after`.
            stores.append(found)
            counts.update(found.classes)
            read, unread = read + found.read, unread + found.unread
    unreadable = confirmed(release.app, release.load_classes(counts))
    return Jobs(counts, unreadable, read, unread, unseen)


def stranded(jobs: Jobs, live: Live) -> list[str]:
    """The classes that waiting jobs name, which the live release has and the new one has not."""
    before = live.runner.load_classes(jobs.unreadable)
    before = confirmed(live.app(), before) if before else {}
    least = "At least " if jobs.unread else ""
    return [
        f"{least}{count:,} waiting {'job needs' if count == 1 else 'jobs need'} {name}, which this release "
        + ("does not have." if jobs.unreadable[name].is_absent else "cannot load.")
        for name, count in jobs.counts.most_common()
        if name in jobs.unreadable and name not in before
    ]


def try_worker(release: Runner, connection: str, timeout: float) -> Failure | None:
    try:
        if php.work(release.worker, connection, timeout):
            return None
    except Failure as failure:
        what = "cannot poll" if release.worker.boots else "does not start for"
        return Failure(f"A worker {what} the queue connection {connection}.", "", failure.detail or failure.message)
    return Failure(f"A worker starts, but never polls the queue connection {connection}.")
