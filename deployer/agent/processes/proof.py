"""Watching the workers until each is proven on a release, or cannot be."""

from __future__ import annotations

import time
from importlib import import_module
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

from ..app import App
from ..php import app as php
from ..watch import lately, polls
from . import expect, jobs, kinds, privileges, restart
from .census import Observation, Worker
from .horizon import Horizon
from .judge import DOUBT, FAIL, WAIT, Judge, Limits, Row, Verdicts, Word, verdict
from .revive import Revival

if TYPE_CHECKING:
    from ..context import Context
    from ..watch.trail import Trail
    from . import octane, schedule

_EAGER_SECONDS, _CALM_SECONDS = 0.02, 0.1
# What `verify` allows a worker that is between two lives.
_RESPAWN_SECONDS = 8
_DRAIN_MARGIN = 10
_FAILOVER_SECONDS = 4


class Watch:
    """The read-only proof. `wait` lets someone else's restart finish."""

    def __init__(
        self, context: Context, target: str, earlier: Sequence[Observation] = (), wait: float = 0, mode: str = ""
    ) -> None:
        self.context, self.target, self._wait = context, target, wait
        self.rows: list[Row] = []
        self.trail: Trail | None = None
        self.counts_turns, self.is_long = True, False
        self._mode = mode or context.config.workers.mode
        self.has_queues = self._mode != "none"
        self._ways: dict[str, octane.Way | schedule.Way] = {}
        self.first = self.look()
        seen = [each.under(self._mode) for each in [*earlier, self.first]]
        self.expected = expect.by_pool(seen, context.config.workers.expect)
        self.horizon, self._before = Horizon(context), earlier[:1]
        self._reservations = jobs.Reservations()

    def look(self) -> Observation:
        return self.context.census.look().under(self._mode)

    @property
    def finds_any(self) -> bool:
        return bool(self.first.workers) or any(self.expected.values())

    @property
    def has_work(self) -> bool:
        return self.has_queues or self.finds_any

    def old(self, observation: Observation) -> list[Worker]:
        return [worker for worker in observation.workers if worker.is_behind(self.target)]

    def _by_way(self, workers: Sequence[Worker]) -> Iterator[tuple[octane.Way | schedule.Way, list[Worker]]]:
        """A way is asked on every round, and must not block."""
        for name in sorted({worker.kind.way for worker in workers} - {""}):
            if name not in self._ways:
                self._ways[name] = import_module(f"{__package__}.{name}").Way(self.context, self.target)
            yield self._ways[name], [worker for worker in workers if worker.kind.way == name]

    def verdicts(self, observation: Observation) -> Verdicts:
        """What speaks against a new process that has lasted, or why an old one will not leave."""
        found = (way.verdicts(workers, observation) for way, workers in self._by_way(observation.workers))
        return {pid: verdict for verdicts in found for pid, verdict in verdicts.items()}

    def limits(self) -> Limits:
        boot = self.context.config.workers.start_timeout
        return Limits(max(self._wait, _RESPAWN_SECONDS), self._wait, self._wait, restarted=False, boot=boot)

    def hopeless(self) -> list[Row]:
        """The rows of workers that keep dying, or cannot poll. One that somebody has stopped may yet be started."""
        return [row for row in self.rows if row.verdict == FAIL and (row.state == "crashed" or polls.is_about(row))]

    def until_settled(
        self, on_round: Callable[[], object] = bool, fail_fast: bool = False, goes_on: Callable[[], bool] = bool
    ) -> str:
        """Without `fail_fast`, one failure does not stop us from seeing every other worker through."""
        app, settings = self.context.app(self.target), self.context.config.workers
        has_pcntl = not self.first.workers or not app.boots or app.facts.pcntl
        is_down = self._has_max_time() and app.boots and bool(php.down(app))
        limits = self.limits()._replace(
            has_pcntl=has_pcntl, is_down=is_down, counts_turns=self.counts_turns, is_long=self.is_long
        )
        judge, observation, said, waiting_since = Judge(self.target, limits, self.first), self.first, "", time.time()
        proven = lately.read(self.context)
        suspects = set() if limits.restarted or self.is_long else lately.suspects(self.context, self.first, proven)
        polling, loops = polls.Polls(_FAILOVER_SECONDS * (limits.restarted or self.is_long)), {}
        while True:
            if self.trail:
                self.trail.read()
                loops = self.trail.loops
            app = self.context.app(self.target)
            new = [worker for worker in observation.workers if worker.release == self.target]
            of_horizon, unready = self.horizon.watch(new, app)
            seconds = {worker.process.pid: _poll(app, worker) for worker in new}
            unready = {**unready, **polling.against(app, new, loops)}
            polling.hurry(app, new, loops)
            busy = self.busy(observation)
            unready.update(self.verdicts(observation))
            word = Word({**self.expected, **of_horizon}, seconds, busy, unready, self.unstartable(observation))
            known = {worker.process.pid for worker in new if proven.has(worker) and not limits.restarted}
            self.rows = judge.see(observation, word._replace(loops=loops, proven=known, suspects=suspects))
            if self.trail:
                self.trail.bury(judge.deaths)
            if any(row.verdict == WAIT for row in self.rows):
                waiting_since = observation.at
            if "worker" in self.context.host.roles and not any(row.state == "draining" for row in self.rows):
                is_late = observation.at - waiting_since >= (1 if limits.restarted else self._wait)
                self.rows += expect.shortfall(self.rows, settings.mode, settings.expect, is_late)
            for before in self._before:
                self.rows = expect.without_blame(self.rows, before)
            self.rows += [Row("unknown", DOUBT, why, "systemd") for why in self.context.census.silences()]
            is_settled = not goes_on() and all(row.verdict != WAIT for row in self.rows)
            if is_settled or (fail_fast and verdict(self.rows) == FAIL):
                return verdict(self.rows)
            on_round()
            held_up = [row for row in self.rows if row.state == "draining"]
            draining = max(held_up, key=lambda row: row.evidence.startswith("finishing"), default=None)
            if draining and draining.evidence != said and observation.at - self.first.at > 1:
                said = draining.evidence
                self.context.status(f"{draining.pool} is on old code, {said}")
            is_calm = self.is_calm(observation) and not any(loop.is_nearly_proven for loop in loops.values())
            time.sleep(_CALM_SECONDS if is_calm else _EAGER_SECONDS)
            observation = self.look()

    def _has_max_time(self) -> bool:
        launched = [slot.launch.invocation for slot in self.first.slots]
        invocations = [*filter(None, launched), *(worker.invocation for worker in self.first.workers)]
        return any(invocation.number("max-time") for invocation in invocations)

    def is_calm(self, observation: Observation) -> bool:
        """Whether nothing is about to come and go. A worker that takes only a few jobs always is."""
        has_waited = observation.at - self.first.at > 2
        return all(
            row.worker
            and (row.worker.process.in_loop or not row.worker.invocation.shows_loop)
            and (row.worker.release == self.target or has_waited)
            and not 0 < row.worker.invocation.number("max-jobs") < 20
            for row in self.rows
        )

    def busy(self, observation: Observation) -> dict[int, str]:
        """An old worker is draining, unless we see that no job is running or that no restart was asked of it."""
        excuses = {}
        for worker in self.old(observation):
            app = jobs.app_of(self.context, worker)
            feed = jobs.feed_of(app, worker)
            held = self._reservations.of(app, feed)
            if not feed.queues or held == {}:
                continue
            asked, doing = restart.read_stamp(app), jobs.describe(held) if held else "may be finishing a job"
            if asked is None:
                excuses[worker.process.pid] = f"{doing}, and the restart stamp cannot be read"
            elif asked > max(worker.process.started, int(self.context.site.switched_at()) - 1):
                excuses[worker.process.pid] = doing
        waiting = [
            worker.process.pid for worker in self.old(observation) if excuses and worker.kind in kinds.HORIZON_PARENTS
        ]
        return {**excuses, **dict.fromkeys(waiting, "waiting for its workers")}

    def unstartable(self, observation: Observation) -> dict[str, tuple[str, str]]:
        if observation.at - self.first.at < self._wait:
            return {}
        return {slot.name: (FAIL, slot.manager.why_down(slot)) for slot in observation.slots if slot.is_down}


class Proof(Watch):
    """Restart the workers onto a release, and prove them there. A deploy and a rollback both use it."""

    def __init__(self, context: Context, target: str, earlier: Sequence[Observation]) -> None:
        if context.config.hooks:
            context.census.reread_managers()  # A hook may have changed their configuration.
        super().__init__(context, target, earlier)
        for path in context.census.unread_files():
            context.note(f"{path} cannot be read, so if it sets up a worker that is not running, nothing will say so.")
        self._restart = restart.Restart(context)
        self._revival = Revival(self.first, context.note)

    def _apps(self) -> list[App]:
        """The target, and each release that a worker still runs."""
        apps = [jobs.app_of(self.context, worker) for worker in self.old(self.first)]
        return list(dict.fromkeys([self.context.app(self.target), *apps]))

    def propose_stamp(self) -> int:
        return restart.propose_stamp(self._apps() if self.has_queues else [])

    def restart(self, second: int | None) -> str:
        """Without a stamp, each process is signalled instead. Returns how they are restarted."""
        self.first = self.look()
        old = self.old(self.first)
        self.horizon.hold(old)
        ways = {"horizon:terminate" if worker.kind is kinds.HORIZON else worker.kind.restart_command for worker in old}
        if second is not None and self.has_queues:
            self._restart.stamp(self._apps(), old, second)
            ways.add("queue:restart")
        else:
            ways.add("SIGTERM between jobs" if old else "every worker is on it already")
        return ", ".join(sorted(ways - {""}))

    def can_signal_all(self) -> bool:
        return all(privileges.may_signal(worker.process) for worker in self.old(self.first))

    def verdicts(self, observation: Observation) -> Verdicts:
        return {**super().verdicts(observation), **self._restart.verdicts()}

    def limits(self) -> Limits:
        settings = self.context.config.workers
        sleeps = [worker.invocation.sleep for worker in self.first.workers if worker.kind.takes_jobs]
        drain = drain_seconds(self.context, self.first.workers)
        # A Horizon that stays, as on the way back, replaces a worker for the second time only after a minute.
        stays = any(worker.kind is kinds.HORIZON and worker.release == self.target for worker in self.first.workers)
        return Limits(settings.start_timeout + 60 * stays, drain, settings.start_timeout + max(sleeps, default=0))

    def is_calm(self, observation: Observation) -> bool:
        return super().is_calm(observation) and not self._restart.is_awaiting_a_moment(self.old(observation))

    def busy(self, observation: Observation) -> dict[int, str]:
        old = self.old(observation)
        excuses = self._restart.press([worker for worker in old if not worker.kind.way], observation)
        for way, workers in self._by_way(old):
            excuses.update(way.press(workers, observation))
        return {**excuses, **self.horizon.press(old, excuses, observation.at - self.first.at > self.limits().drain)}

    def unstartable(self, observation: Observation) -> dict[str, tuple[str, str]]:
        return self._revival.press(observation, self.expected)


def drain_seconds(context: Context, workers: Sequence[Worker]) -> float:
    timeouts = [worker.invocation.timeout or 3600 for worker in workers if worker.kind.takes_jobs]
    return context.config.workers.drain_timeout or max(timeouts, default=60) + _DRAIN_MARGIN


def _poll(app: App, worker: Worker) -> float:
    feed = jobs.feed_of(app, worker)
    return worker.invocation.sleep + 1 + (feed.block_for or 0) if feed.queues else 0


def has_queue_workers(rows: Sequence[Row]) -> bool:
    return any(row.verdict == DOUBT or (row.worker and row.worker.works_a_queue) for row in rows)
