"""Taking a snapshot: every host looks at itself, then each store is read once, by the first host that has it."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from deployer.client.hosts import HostFailure, Hosts, side_by_side
from deployer.protocol.queues.snapshot import Host, Snapshot
from deployer.protocol.queues.status import ReadClock
from deployer.protocol.queues.stores import ReadStores, share_out

_SAMPLE_FOR_LOCKS = 1000


def take(agents: Hosts, looks: Mapping[str, Future[Snapshot]], deep: bool) -> Snapshot:
    """`looks` are the calls of ReadHost."""
    is_alone = len(looks) == 1
    hosts = see(agents, lambda name: looks[name].result().hosts[0], with_clocks=deep and not is_alone)
    shares = share_out(hosts, deep)
    found = looks[hosts[0].name].result() if is_alone and shares else read(agents, shares)
    if found.locks:
        found = _around_the_jobs(agents, shares, found)
    return replace(found, hosts=hosts)


def see(agents: Hosts, look: Callable[[str], Host], with_clocks: bool = False) -> list[Host]:
    by_name = {agent.name: agent for agent in agents.each}

    def one(name: str) -> Host:
        try:
            host = look(name)
            if with_clocks:
                asked, theirs = time.time(), by_name[name].call(ReadClock())
                host = replace(host, clock=(theirs - time.time(), theirs - asked))
        except HostFailure as failure:
            host = Host(name, problem=failure.as_problem())
        return host

    return side_by_side(one, by_name)


def read(agents: Hosts, shares: Mapping[str, ReadStores]) -> Snapshot:
    found = Snapshot([])
    calls = {agent.name: agent.start(shares[agent.name]) for agent in agents.each if agent.name in shares}
    for name, part in agents.wait(calls).items():
        if isinstance(part, HostFailure):
            part = Snapshot([], unread=[(name, f"Could not read the queues: {part.message}")])
        found.queues.extend(part.queues)
        found.failures.extend(part.failures)
        found.locks.extend(part.locks)
        found.unread.extend(part.unread)
    return found


def _around_the_jobs(agents: Hosts, shares: Mapping[str, ReadStores], before: Snapshot) -> Snapshot:
    """A lock counts only if it had one owner before and after the jobs that could hold it were read."""
    jobs = {name: replace(share, sample=_SAMPLE_FOR_LOCKS, failed="", locks=False) for name, share in shares.items()}
    keys = [lock.key for lock in before.locks]
    locks = {lock.host: ReadStores(True, locks=True, locks_among=keys) for lock in before.locks}
    between, after = read(agents, jobs), read(agents, locks)
    kept = sorted(set(before.locks) & set(after.locks), key=lambda lock: lock.key)
    unread = {(host, why) for one in (before, between, after) for host, why in one.unread}
    return replace(before, queues=between.queues, locks=kept, unread=sorted(unread))
