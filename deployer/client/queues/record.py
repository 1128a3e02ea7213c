"""What `watch` has seen so far: its series, each worker's life, and the thresholds that were crossed."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from deployer.client.queues.growth import MemorySample, WorkerLife
from deployer.client.queues.rules import app, jobs, workers
from deployer.protocol.queues.snapshot import Finding, Host, Snapshot
from deployer.protocol.queues.watch import Activity

if TYPE_CHECKING:
    from deployer.config.queues import Doctor

_MOST_POINTS, _MOST_SAMPLES, _MOST_LIVES = 3600, 20_000, 500
_CRASHED_LOOKS = 3


@dataclass
class WatchHistory:
    settings: Doctor
    seconds: float = 0
    series: dict[str, deque[float | None]] = field(default_factory=dict)
    lives: dict[tuple[str, int], WorkerLife] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)  # By host, as are the restarts.
    restarts: Counter[str] = field(default_factory=Counter)
    unexplained: Counter[tuple[str, str]] = field(default_factory=Counter)  # Restarts, by host and pool.
    crossed: dict[tuple[str, ...], Finding] = field(default_factory=dict)
    last: Snapshot = field(default_factory=lambda: Snapshot([]))
    _empty_looks: Counter[str] = field(default_factory=Counter)
    _exits: dict[str, set[int]] = field(default_factory=dict)

    def add(self, seconds: float, snapshot: Snapshot, looks: dict[str, Activity]) -> None:
        before = self.failures.total(), self.restarts.total()
        totals = {found.store: found.total for found in self.last.failures}
        for found in snapshot.failures:
            self.failures[found.host] += max(0, found.total - totals.get(found.store, found.total))
        for host in (host for host in snapshot.hosts if not host.problem):
            self._follow(host, looks[host.name])
        minutes = max(seconds - self.seconds, 1e-3) / 60
        points = {
            "failures a minute": round((self.failures.total() - before[0]) / minutes, 1),
            "restarts a minute": round((self.restarts.total() - before[1]) / minutes, 1),
        }
        self._plot(points, snapshot)
        self._note_thresholds(snapshot)
        self.seconds, self.last = seconds, snapshot

    def _plot(self, rates: dict[str, float], snapshot: Snapshot) -> None:
        points: dict[str, float | None] = dict(rates)
        for queue in snapshot.queues:
            is_shared_name = sum(other.label == queue.label for other in snapshot.queues) > 1
            label = f"{queue.label} on {queue.host}" if is_shared_name else queue.label
            points |= {f"{label} waiting": queue.waiting, f"{label} oldest wait": queue.oldest_wait}
        absent = None if any(app.unreadable(snapshot)) else 0  # A store does not list a queue that has emptied.
        for name in dict.fromkeys([*self.series, *points]):
            self.series.setdefault(name, deque(maxlen=_MOST_POINTS)).append(points.get(name, absent))

    def _note_thresholds(self, snapshot: Snapshot) -> None:
        for found in [*app.unreadable(snapshot), *jobs.hung(snapshot, self.settings)]:
            self.crossed.setdefault((found.id, found.host), found)
        for queue in snapshot.queues:
            for rule in (jobs.blocked, jobs.backlog, jobs.unmoved):
                for found in (found for found in rule(snapshot, queue, self.settings) if found.severity != "info"):
                    self.crossed[found.id, queue.store, queue.name] = found
        for host in (host for host in snapshot.hosts if not host.problem):
            # One look may fall between two lives of a worker.
            faults = [
                found for rule in (workers.absent, workers.unwell) for found in rule(host) if found.id != "stale-worker"
            ]
            self._empty_looks[host.name] = self._empty_looks[host.name] + 1 if faults else 0
            if self._empty_looks[host.name] >= _CRASHED_LOOKS:
                self.crossed.update({(found.id, host.name): found for found in faults})

    def _follow(self, host: Host, look: Activity) -> None:
        earlier = next((one for one in self.last.hosts if one.name == host.name), host)
        pools = {worker.pid: worker.pool for worker in [*earlier.takers, *host.takers]}
        for sample in look.samples:
            for seen in (seen for seen in sample.workers if seen.pid in pools):
                life = self.lives.setdefault((host.name, seen.pid), WorkerLife(host.name, pools[seen.pid], seen.pid))
                new = MemorySample(sample.at, seen.memory, seen.jobs or {}, is_blind=seen.jobs is None)
                if not life.samples or replace(life.samples[-1], at=new.at) != new:
                    life.samples.append(new)
                    del life.samples[:-_MOST_SAMPLES]
        for key in list(self.lives)[:-_MOST_LIVES]:
            del self.lives[key]
        self._count_restarts(earlier, host, look)

    def _count_restarts(self, earlier: Host, host: Host, look: Activity) -> None:
        alive = {worker.pid for worker in host.workers}
        gone = {one.pid: one for one in earlier.takers if one.pid and one.pid not in alive and not one.transient}
        exits = {pid: (pool, code) for pid, pool, code in look.exits}
        counted = self._exits.setdefault(host.name, set(exits))
        # The managers also know of processes that came and went between two looks.
        ended = (gone.keys() | exits.keys()) - counted
        counted.update(ended)
        self.restarts[host.name] += len(ended)
        if earlier.release != host.release or (host.app and host.app.down):
            return
        for pid in ended:
            pool, code = exits.get(pid) or (gone[pid].pool, None)
            kin = gone.get(pid) or next(
                (worker for worker in [*host.takers, *earlier.takers] if worker.pool == pool), None
            )
            # Horizon scales down, and a draining worker was asked to leave.
            is_excused = kin and (kin.recycles or kin.kind == "horizon:work" or kin.release != host.release)
            self.unexplained[host.name, pool] += bool(code) or not is_excused
