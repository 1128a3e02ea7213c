"""One deploy or rollback on one host: what its steps share."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Callable, Iterator, TypeVar

from ..protocol.failure import Failure
from ..protocol.releasing import Options, RunResult
from ..protocol.reports import Backup, Health, HostReport, Outcome
from . import hooks
from .background import Background
from .context import Context, Step
from .processes import kinds, report
from .processes.census import Observation
from .processes.judge import Row
from .release.gate import Gates
from .release.tree.store import Trees
from .site.history import History, Record
from .site.lock import Lock
from .site.state import State
from .web import preload

if TYPE_CHECKING:
    from .rehearsal.conduct import Rehearsal
    from .release.migrations.kinds import Migration
    from .watch.watcher import Watcher
    from .web.health import Web

T = TypeVar("T")
DEPLOYED: Outcome = "deployed"
ABORTED: Outcome = "aborted"
ROLLED_BACK: Outcome = "rolled_back"
UNPROVEN: Outcome = "unproven"
NEEDS_ATTENTION: Outcome = "needs_attention"


class Run:
    lock: Lock  # Once `is_locked`.
    app_log: report.AppLog  # From the switch on.

    def __init__(self, context: Context, action: str, options: Options) -> None:
        self.context, self.action, self.options = context, action, options
        self.config, self.site, self.fleet = context.config, context.site, context.fleet
        self.state = State(self.site.state, may_use_reserve=self.is_rollback)
        self.trees = Trees(self.site.releases, self.site.state)
        context.secrets.extend(options.secrets)
        self.is_locked = False
        self.record = Record("")  # The release that is to go live, once the check has named it.
        self.previous: str | None = None  # What was live when the run began.
        self.fallback: str | None = None  # Where a failure goes back to.
        self.is_first = False
        self.is_going_back = False
        self.is_kept = False  # It failed, but the release before it cannot serve any more.
        self.is_lowered = False  # We put the site into maintenance mode.
        self.were_live: set[str] = set()
        self.observations: list[Observation] = []
        self.pending: list[Migration] = []
        self.migrates: set[str] = set()  # The moments at which some host has a migration.
        self.backups: list[Backup] = []
        self.gates = Gates()
        self.watchers: dict[str, Watcher] = {}  # By release.
        self.is_proven = False  # Nothing that fails from here on is rolled back.
        self.applied: dict[str, str | None] = {}
        self.last_failed_job: int | None = None
        self.switched_at = 0.0
        self.rehearsal: Rehearsal | None = None
        self.web: Web | None = None
        self.health: Health | None = None
        self.errands: list[Background[None]] = []  # Nothing waits for them but the run's end.
        self.rows: list[Row] = []
        self.problems: list[Failure] = []
        self.doubts: list[Failure] = []
        # Hosts switch wave by wave. Without --batch there is one wave.
        hosts, size = self.fleet.hosts, options.batch or len(self.fleet.hosts)
        start = hosts.index(self.fleet.me) // size * size
        self.earlier_waves, self.wave = hosts[:start], hosts[start : start + size]
        self.hook_turns: Counter[str] = Counter()
        self.has_put_off_hooks = False
        self._runs_hooks = True
        self.peers = hosts  # Whom `meet` waits for: every host, and from the switch on, the wave.

    @cached_property
    def history(self) -> History:
        """First read under the lock."""
        return History(self.state)

    @property
    def release(self) -> str | None:
        return self.record.id or None

    @property
    def is_rollback(self) -> bool:
        return self.action == "rollback"

    @property
    def is_rehearsal(self) -> bool:
        return self.action == "rehearse"

    @property
    def is_returning(self) -> bool:
        """Whether `current` has moved, or is moving, to an earlier release."""
        return self.has_switched and (self.is_going_back or self.is_rollback)

    @property
    def has_switched(self) -> bool:
        return bool(self.switched_at)

    @property
    def is_octane(self) -> bool:
        return any(observation.runs(kinds.OCTANE) for observation in self.observations)

    @cached_property
    def preloaders(self) -> list[preload.Fpm]:
        """Kept for the way back, by when one may have died."""
        return preload.find(self.context, self.observations[-1].table)

    @contextmanager
    def step(self, name: str) -> Iterator[Step]:
        self.fleet.check()
        self.journal(name)
        with self.hooks_around(name), self.context.step(name) as step:
            yield step

    @contextmanager
    def hooks_around(self, *steps: str) -> Iterator[None]:
        """In place of the hooks of any step inside."""
        due = steps if self._runs_hooks else ()
        for name in due:
            hooks.run(self, "before", name)
        with self.without_hooks():
            yield
        for name in reversed(due):
            hooks.run(self, "after", name)

    @contextmanager
    def without_hooks(self) -> Iterator[None]:
        before, self._runs_hooks = self._runs_hooks, False
        try:
            yield
        finally:
            self._runs_hooks = before

    def journal(self, step: str) -> None:
        with self.tolerating("write the journal", self.has_switched or self.is_rollback):
            self.lock.record(step, release=self.release, lowered=self.is_lowered, going_back=self.is_returning)

    def meet(self, name: str, data: T = None) -> dict[str, T]:  # type: ignore[assignment]
        """Wait for the other hosts that are at this step. All hosts go back together."""
        if self.is_going_back or self.is_kept:
            return self.fleet.meet(f"back: {name}", data)
        return self.fleet.meet(name, data, self.peers)

    def until(self, is_done: Callable[[], bool], deadline: float) -> bool:
        while not is_done():
            self.fleet.check()
            if time.time() > deadline:
                return False
            time.sleep(0.005)
        return True

    def save_history(self) -> None:
        self.history.save(self.site.names())

    @contextmanager
    def tolerating(self, doing: str, when: bool = True) -> Iterator[None]:
        """For book-keeping and clean-up, which must not decide how a deploy ends."""
        try:
            yield
        except Exception as error:
            if not when:
                raise
            self.context.note(f"Could not {doing}: {Failure.of(error).message}")

    def report(self, outcome: Outcome) -> RunResult:
        host = HostReport(
            self.fleet.me,
            outcome,
            self.site.current(),
            self.health,
            [report.as_worker(row) for row in self.rows],
            list(self.applied),
            [self.context.describe(problem) for problem in [*self.problems, *self.doubts]],
            backups=self.backups,
        )
        return RunResult(self.release, host)
