"""Taking a snapshot: every host looks at itself, then each store is read once, by the first host that has it."""

import importlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from deployer.agent.failure import Failure
from deployer.agent.wire import Message
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.queues import payloads
from deployer.queues.line import Line, open_lines, side_by_side
from deployer.queues.snapshot import FailedJob, Failures, Host, Lock, Queue, Snapshot, Store, build, host_from
from deployer.reports import Problem

RECENT_FAILURES = 200
LOCK_KINDS = ("laravel_unique_job:", "laravel-queue-overlap:")
_SAMPLE, _SAMPLE_FOR_LOCKS = 25, 1000
_PING_REPLIES = "deployer-ping-"


@dataclass
class _Seen:
    line: Line
    host: Host
    offset: float = 0  # Its clock, less ours.


@dataclass
class _Source:
    """A store of queues, and the names under which the hosts' apps and workers use it."""

    by: _Seen
    connection: str
    store: Store
    in_use: bool
    known: dict[str, str] = field(default_factory=dict)  # Connections, by queue.


def take(project: Project, progress: Progress, deep: bool, all_hosts: bool = True) -> Snapshot:
    with open_lines(project, progress, "survey:survey", deep=deep) as lines:
        return replace(Survey(project, lines, deep).read(Line.answer), all_hosts=all_hosts)


class Survey:
    def __init__(self, project: Project, lines: Sequence[Line], deep: bool) -> None:
        self._settings, self._lines, self._deep = project.config.workers, lines, deep
        self._unread: list[tuple[str, str]] = []

    def read(self, look: Callable[[Line], Message]) -> Snapshot:
        self._unread = []
        threading.Thread(target=self._preload, daemon=True).start()
        seen = side_by_side(partial(self._see, look), self._lines)
        before = {by.host.name: self._locks(by) for by in _first_with(seen, "locks")} if self._deep else {}
        sample = _SAMPLE_FOR_LOCKS if any(before.values()) else _SAMPLE
        shares = side_by_side(partial(self._read_share, _sources(seen), _first_with(seen, "failed"), sample), seen)
        locks = [
            Lock(by.host.name, key)
            for by in seen
            if before.get(by.host.name)
            for key, _ in sorted(before[by.host.name].items() & self._locks(by, before[by.host.name]).items())
        ]
        queues = [queue for found, _ in shares for queue in found]
        failures = [failed for _, found in shares for failed in found]
        return Snapshot([by.host for by in seen], queues, failures, locks, self._unread)

    def _preload(self) -> None:
        """Import redis-py while the hosts work. Any earlier, it would slow the logins."""
        while not any(line.is_started for line in self._lines):
            if all(line.has_ended for line in self._lines):
                return
            time.sleep(0.01)
        importlib.import_module("deployer.queues.redis_store")

    def _see(self, look: Callable[[Line], Message], line: Line) -> _Seen:
        needs_workers = "worker" in line.roles and self._settings.expect != 0 and self._settings.mode != "none"
        try:
            answer = look(line)
            seen = _Seen(line, host_from(line.host, needs_workers, answer), answer["now"] - time.time())
            if self._deep and len(self._lines) > 1:
                asked, theirs = time.time(), line.call("survey:clock")
                seen.host = replace(seen.host, clock=(theirs - time.time(), theirs - asked))
        except Failure as failure:
            return _Seen(line, Host(line.host, needs_workers, problem=Problem(**vars(failure))))
        return seen

    @contextmanager
    def _reading(self, by: _Seen, what: str, matters: bool = True) -> Iterator[None]:
        try:
            yield
        except (Failure, TimeoutError) as error:
            why = (error.detail.partition("\n")[0] or error.message) if isinstance(error, Failure) else str(error)
            if matters:
                self._unread.append((by.host.name, f"Could not read {what}: {why}"))

    def _read_share(
        self, sources: Sequence[_Source], keepers: Sequence[_Seen], sample: int, by: _Seen
    ) -> tuple[list[Queue], list[Failures]]:
        queues, failures, app = [], [], by.host.app
        for source in (source for source in sources if source.by is by):
            with self._reading(by, f"the queue connection {source.connection}", source.in_use):
                queues += self._queues(source, sample)
        if app and app.can_pause and queues:
            with self._reading(by, "the pauses in the cache"):
                paused = by.line.ask_app("counts:paused", queues=[(queue.connection, queue.name) for queue in queues])
                queues = [replace(queue, paused=state) for queue, state in zip(queues, paused, strict=True)]
        if app and any(keeper is by for keeper in keepers):
            with self._reading(by, "the failed jobs"):
                found = by.line.ask_app("failed:summary", recent=RECENT_FAILURES if self._deep else 0)
                recent = [build(FailedJob, job) for job in found["recent"]]
                failures.append(build(Failures, found, host=by.host.name, store=app.failed.id, recent=recent))
        return queues, failures

    def _queues(self, source: _Source, sample: int) -> list[Queue]:
        by, store, known = source.by, source.store, list(source.known)
        if store.redis:
            from deployer.queues import redis_store

            with self._reading(by, f"the names of all queues of {source.connection}", source.in_use):
                known += sorted(redis_store.queue_names(by.line, store) - set(known))
            rows = redis_store.read_queues(by.line, store, known, time.time() + by.offset, sample)
        else:
            rows = by.line.ask_app("counts:queues", connection=source.connection, known=known, sample=sample)
        now = time.time() + by.offset
        return [_queue(source, row, now) for row in rows if not row["name"].startswith(_PING_REPLIES)]

    def _locks(self, by: _Seen, among: dict[str, str] | None = None) -> dict[str, str]:
        assert by.host.app
        found: dict[str, str] = {}
        with self._reading(by, "the locks"):
            if by.host.app.locks.redis:
                from deployer.queues import redis_store

                found = redis_store.lasting_locks(by.line, by.host.app.locks, among)
            else:
                found = by.line.ask_app("counts:locks")
        return {key: owner for key, owner in found.items() if key.startswith(LOCK_KINDS)}


def _first_with(seen: Sequence[_Seen], part: str) -> list[_Seen]:
    stores: list[tuple[Store, _Seen]] = [(getattr(by.host.app, part), by) for by in reversed(seen) if by.host.app]
    return list({store.id: by for store, by in stores if store.is_readable}.values())


def _sources(seen: Sequence[_Seen]) -> list[_Source]:
    sources: dict[str, _Source] = {}
    for by in seen:
        for name, store in by.host.connections_in_use().items():
            if store.is_readable:
                source = sources.setdefault(store.id, _Source(by, name, store, in_use=True))
                served = [queue for worker in by.host.takers if worker.connection == name for queue in worker.queues]
                source.known = {**dict.fromkeys(served or [store.queue], name), **source.known}
    # Jobs may also lie on a connection that nothing reads. Only these two drivers can be tried without side effects.
    for by in seen:
        for name, store in by.host.app.connections.items() if by.host.app else ():
            if store.is_readable and (store.redis or store.driver == "database"):
                sources.setdefault(store.id, _Source(by, name, store, in_use=False))
    return list(sources.values())


def _queue(source: _Source, row: Message, now: float) -> Queue:
    jobs = {part: [payloads.parse(payload) for payload in row[part]] for part in ("running", "queued") if part in row}
    if "head" in row:
        stamp = next(filter(None, (payloads.parse(payload).ready_at for payload in row["head"])), None)
        row = {**row, "oldest_wait": round(max(0, now - stamp), 1) if stamp else None if row["waiting"] else 0}
    connection = source.known.get(row["name"], source.connection)
    return build(Queue, row, host=source.by.host.name, store=source.store.id, connection=connection, **jobs)
