"""Taking a snapshot: every host looks at itself, then each store is read once, by the first host that has it."""

import importlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from deployer.client import hosts
from deployer.client.queues import payloads
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues import status
from deployer.protocol.queues.snapshot import App, Failures, Host, Lock, Queue, Snapshot, Store

RECENT_FAILURES = 200
LOCK_KINDS = ("laravel_unique_job:", "laravel-queue-overlap:")
_SAMPLE, _SAMPLE_FOR_LOCKS = 25, 1000
_PING_REPLIES = "deployer-ping-"


@dataclass
class _Seen:
    agent: hosts.Host
    host: Host


@dataclass
class _Source:
    """A store of queues, and the names under which the hosts' apps and workers use it."""

    by: _Seen
    connection: str
    store: Store
    in_use: bool
    known: dict[str, str] = field(default_factory=dict)  # Connections, by queue.


def take(project: Project, progress: Progress, deep: bool, all_hosts: bool = True) -> Snapshot:
    with hosts.Hosts(project, progress) as agents:
        looks = agents.start(status.ReadHost(deep))
        snapshot = Survey(project, agents.each, deep).read(lambda agent: looks[agent.name].result())
        return replace(snapshot, all_hosts=all_hosts)


class Survey:
    def __init__(self, project: Project, agents: Sequence[hosts.Host], deep: bool) -> None:
        self._settings, self._agents, self._deep = project.config.workers, agents, deep
        self._unread: list[tuple[str, str]] = []

    def read(self, look: Callable[[hosts.Host], Host]) -> Snapshot:
        self._unread = []
        preloading = threading.Thread(target=self._preload, daemon=True)
        preloading.start()
        seen = hosts.side_by_side(partial(self._see, look), self._agents)
        preloading.join()  # Two threads that import one package can deadlock.
        sources, lockers = _sources(seen), _first_with(seen, lambda app: app.locks) if self._deep else []
        # Each stage takes one round trip. The locks are read before and after the jobs that could hold them.
        with ThreadPoolExecutor(100) as pool:
            failures = pool.map(self._failures, _first_with(seen, lambda app: app.failed))
            names = pool.map(self._names, sources)
            before = list(pool.map(self._locks, lockers))
            sample = _SAMPLE_FOR_LOCKS if any(before) else _SAMPLE
            queues = [queue for found in pool.map(partial(self._queues, sample), sources, names) for queue in found]
            locks = [
                Lock(by.host.name, key)
                for by, owners in zip(lockers, before, strict=True)
                if owners
                for key, _ in sorted(owners.items() & self._locks(by, list(owners)).items())
            ]
        return Snapshot([by.host for by in seen], queues, list(filter(None, failures)), locks, sorted(self._unread))

    def _preload(self) -> None:
        """Import the rules while the hosts work. Any earlier, it would slow the logins."""
        while not any(agent.session.is_started for agent in self._agents):
            if all(agent.ending for agent in self._agents):
                return
            time.sleep(0.01)
        importlib.import_module("deployer.client.queues.overview")

    def _see(self, look: Callable[[hosts.Host], Host], agent: hosts.Host) -> _Seen:
        needs_workers = "worker" in agent.roles and self._settings.expect != 0 and self._settings.mode != "none"
        try:
            host = replace(look(agent), needs_workers=needs_workers)
            if self._deep and len(self._agents) > 1:
                asked, theirs = time.time(), agent.call(status.ReadClock())
                host = replace(host, clock=(theirs - time.time(), theirs - asked))
        except Failure as failure:
            host = Host(agent.name, needs_workers, problem=failure.as_problem())
        return _Seen(agent, host)

    @contextmanager
    def _reading(self, by: _Seen, what: str, matters: bool = True) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            why = failure.detail.partition("\n")[0] or failure.message
            if matters:
                self._unread.append((by.host.name, f"Could not read {what}: {why}"))

    def _failures(self, by: _Seen) -> Failures | None:
        assert by.host.app
        with self._reading(by, "the failed jobs"):
            found = by.agent.call(status.SummariseFailed(RECENT_FAILURES if self._deep else 0))
            return Failures(by.host.name, by.host.app.failed.id, found.total, found.newest, found.recent)
        return None

    def _names(self, source: _Source) -> list[str]:
        """The app lists the queues of a table by itself."""
        found: set[str] = set()
        if source.store.driver == "redis":
            with self._reading(source.by, f"the names of the queues of {source.connection}", source.in_use):
                found = set(source.by.agent.call(status.ListRedisQueues(source.connection)))
        return [*source.known, *sorted(found - source.known.keys())]

    def _queues(self, sample: int, source: _Source, names: list[str]) -> list[Queue]:
        by, queues = source.by, []
        with self._reading(by, f"the queue connection {source.connection}", source.in_use):
            read = status.ReadRedisQueues if source.store.driver == "redis" else status.ReadQueues
            for reading in by.agent.call(read(source.connection, names, sample)):
                if reading.error:
                    label = f"{source.connection}:{reading.counts.name}"
                    self._unread.append((by.host.name, f"Could not read {label}: {reading.error}"))
                elif not reading.counts.name.startswith(_PING_REPLIES):
                    queues.append(_queue(source, reading))
        if queues and by.host.app and by.host.app.can_pause:
            with self._reading(by, "the pauses in the cache"):
                paused = by.agent.call(
                    status.ReadPauses([status.QueueName(one.connection, one.name) for one in queues])
                )
                queues = [replace(queue, paused=state) for queue, state in zip(queues, paused, strict=True)]
        return queues

    def _locks(self, by: _Seen, among: list[str] | None = None) -> dict[str, str]:
        found: dict[str, str] = {}
        with self._reading(by, "the locks"):
            found = by.agent.call(status.ReadLocks(among))
        return {key: owner for key, owner in found.items() if key.startswith(LOCK_KINDS)}


def _first_with(seen: Sequence[_Seen], store_of: Callable[[App], Store]) -> list[_Seen]:
    stores = [(store_of(by.host.app), by) for by in reversed(seen) if by.host.app]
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
            if store.is_readable and store.driver in ("redis", "database"):
                sources.setdefault(store.id, _Source(by, name, store, in_use=False))
    return list(sources.values())


def _queue(source: _Source, reading: status.QueueReading) -> Queue:
    counts, waiting = reading.counts, list(map(payloads.parse, reading.waiting))
    if reading.read_at:
        stamp = next(filter(None, (job.ready_at for job in waiting)), None)
        wait = round(max(0, reading.read_at - stamp), 1) if stamp else None if counts.waiting else 0
        counts = replace(counts, oldest_wait=wait)
    return Queue(
        source.by.host.name,
        source.store.id,
        source.known.get(counts.name, source.connection),
        running=None if reading.running is None else list(map(payloads.parse, reading.running)),
        queued=[*waiting, *map(payloads.parse, reading.delayed)],
        **vars(counts),
    )
