"""Taking a snapshot: every host looks at itself, then each store is read once, by the first host that has it."""

import importlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from deployer.client.queues import payloads
from deployer.client.queues.line import Line, open_lines, side_by_side
from deployer.client.queues.snapshot import FailedJob, Failures, Host, Lock, Queue, Snapshot, Store, build, host_from
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues import Message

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
        preloading = threading.Thread(target=self._preload, daemon=True)
        preloading.start()
        seen = side_by_side(partial(self._see, look), self._lines)
        preloading.join()  # Two threads that import one package can deadlock.
        sources, lockers = _sources(seen), _first_with(seen, "locks") if self._deep else []
        # Each stage takes one round trip. The locks are read before and after the jobs that could hold them.
        with ThreadPoolExecutor(100) as pool:
            failures = pool.map(self._failures, _first_with(seen, "failed"))
            names = pool.map(self._names, sources)
            before = list(pool.map(self._locks, lockers))
            sample = _SAMPLE_FOR_LOCKS if any(before) else _SAMPLE
            queues = [queue for found in pool.map(partial(self._queues, sample), sources, names) for queue in found]
            locks = [
                Lock(by.host.name, key)
                for by, owners in zip(lockers, before, strict=True)
                if owners
                for key, _ in sorted(owners.items() & self._locks(by, owners).items())
            ]
        return Snapshot([by.host for by in seen], queues, list(filter(None, failures)), locks, sorted(self._unread))

    def _preload(self) -> None:
        """Import redis-py and the rules while the hosts work. Any earlier, it would slow the logins."""
        while not any(line.is_started for line in self._lines):
            if all(line.has_ended for line in self._lines):
                return
            time.sleep(0.01)
        for module in ("redis_store", "overview"):
            importlib.import_module(f"deployer.client.queues.{module}")

    def _see(self, look: Callable[[Line], Message], line: Line) -> _Seen:
        needs_workers = "worker" in line.roles and self._settings.expect != 0 and self._settings.mode != "none"
        try:
            answer = look(line)
            seen = _Seen(line, host_from(line.host, needs_workers, answer), answer["now"] - time.time())
            if self._deep and len(self._lines) > 1:
                asked, theirs = time.time(), line.call("survey:clock")
                seen.host = replace(seen.host, clock=(theirs - time.time(), theirs - asked))
        except Failure as failure:
            return _Seen(line, Host(line.host, needs_workers, problem=failure.as_problem()))
        return seen

    @contextmanager
    def _reading(self, by: _Seen, what: str, matters: bool = True) -> Iterator[None]:
        try:
            yield
        except (Failure, TimeoutError) as error:
            why = (error.detail.partition("\n")[0] or error.message) if isinstance(error, Failure) else str(error)
            if matters:
                self._unread.append((by.host.name, f"Could not read {what}: {why}"))

    def _failures(self, by: _Seen) -> Failures | None:
        assert by.host.app
        with self._reading(by, "the failed jobs"):
            found = by.line.ask_app("failed:summary", recent=RECENT_FAILURES if self._deep else 0)
            recent = [build(FailedJob, job) for job in found["recent"]]
            return build(Failures, found, host=by.host.name, store=by.host.app.failed.id, recent=recent)
        return None

    def _names(self, source: _Source) -> list[str]:
        """The app lists the queues of a table by itself."""
        found: set[str] = set()
        if source.store.redis:
            from deployer.client.queues import redis_store

            with self._reading(source.by, f"the names of the queues of {source.connection}", source.in_use):
                found = redis_store.queue_names(source.by.line, source.store)
        return [*source.known, *sorted(found - source.known.keys())]

    def _queues(self, sample: int, source: _Source, names: list[str]) -> list[Queue]:
        by, queues = source.by, []
        with self._reading(by, f"the queue connection {source.connection}", source.in_use):
            if source.store.redis:
                from deployer.client.queues import redis_store

                now = time.time() + by.offset
                rows = redis_store.read_queues(by.line, source.store, source.connection, names, now, sample)
            else:
                rows = by.line.ask_app("counts:queues", connection=source.connection, known=names, sample=sample)
            now = time.time() + by.offset
            for row in rows:
                if "error" in row:
                    label = f"{source.connection}:{row['name']}"
                    self._unread.append((by.host.name, f"Could not read {label}: {row['error']}"))
                elif not row["name"].startswith(_PING_REPLIES):
                    queues.append(_queue(source, row, now))
        if queues and by.host.app and by.host.app.can_pause:
            with self._reading(by, "the pauses in the cache"):
                paused = by.line.ask_app("counts:paused", queues=[(queue.connection, queue.name) for queue in queues])
                queues = [replace(queue, paused=state) for queue, state in zip(queues, paused, strict=True)]
        return queues

    def _locks(self, by: _Seen, among: dict[str, str] | None = None) -> dict[str, str]:
        assert by.host.app
        found: dict[str, str] = {}
        with self._reading(by, "the locks"):
            if by.host.app.locks.redis:
                from deployer.client.queues import redis_store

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
    parts = [part for part in ("running", "queued") if row.get(part) is not None]
    jobs = {part: [payloads.parse(payload) for payload in row[part]] for part in parts}
    if "head" in row:
        stamp = next(filter(None, (payloads.parse(payload).ready_at for payload in row["head"])), None)
        row = {**row, "oldest_wait": round(max(0, now - stamp), 1) if stamp else None if row["waiting"] else 0}
    connection = source.known.get(row["name"], source.connection)
    return build(Queue, row, host=source.by.host.name, store=source.store.id, connection=connection, **jobs)
