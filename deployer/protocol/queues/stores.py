"""Reading the queues, the failed jobs and the locks: each store once, through the first host that has it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from ..calls import Request
from .snapshot import Host, Snapshot, Store


@dataclass
class Source:
    """A store of queues, and the names under which the hosts' apps and workers use it."""

    connection: str
    store: Store
    in_use: bool
    known: dict[str, str] = field(default_factory=dict)  # Connections, by queue.


@dataclass
class ReadStores(Request[Snapshot]):
    deep: bool
    can_pause: bool = False
    sources: list[Source] = field(default_factory=list)
    sample: int = 25  # Of each queue's waiting jobs, and of its delayed ones.
    failed: str = ""  # The id of their store.
    locks: bool = False
    locks_among: list[str] | None = None  # Spares Redis a search.


def share_out(hosts: Sequence[Host], deep: bool) -> dict[str, ReadStores]:
    """What each host is to read. One that has nothing of its own is left out."""
    apps = [(host, host.app) for host in hosts if host.app]
    shares = {host.name: ReadStores(deep, app.can_pause) for host, app in apps}
    sources: dict[str, Source] = {}

    def source_of(host: Host, name: str, store: Store, in_use: bool) -> Source:
        if store.id not in sources:
            sources[store.id] = Source(name, store, in_use)
            shares[host.name].sources.append(sources[store.id])
        return sources[store.id]

    for host in hosts:
        for name, store in host.connections_in_use().items():
            if store.is_readable:
                source = source_of(host, name, store, in_use=True)
                served = [queue for worker in host.takers if worker.connection == name for queue in worker.queues]
                source.known = {**dict.fromkeys(served or [store.queue], name), **source.known}
    # Jobs may also lie on a connection that nothing reads. Only these two drivers can be tried without side effects.
    for host, app in apps:
        for name, store in app.connections.items():
            if store.is_readable and store.driver in ("redis", "database"):
                source_of(host, name, store, in_use=False)
    for id, name in {app.failed.id: host.name for host, app in reversed(apps) if app.failed.is_readable}.items():
        shares[name].failed = id
    for name in {app.locks.id: host.name for host, app in reversed(apps) if app.locks.is_readable}.values():
        shares[name].locks = deep
    return {name: share for name, share in shares.items() if share.sources or share.failed or share.locks}
