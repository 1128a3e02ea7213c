"""Counting what fails on a release, by cause, against the release before it."""

from __future__ import annotations

import shlex
import time
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Iterable, NamedTuple

from ...protocol.failure import Failure
from ..php import workers as php
from ..release.gate import Gate
from . import logged
from .blame import BLAMED, CLEARED, KNOWN, SUSPECT, UNSURE, Evidence, weigh
from .faults import DIED_IN, JOB, REQUEST, Fault
from .trail import Tally, Trail

if TYPE_CHECKING:
    from ..context import Context
    from .changes import Changes
    from .past import Past

_AGAIN_SECONDS, _RECORDS_SECONDS = 0.2, 1
_LOG_BYTES, _FAILED_JOBS = 8 << 20, 1000
_UNSURE_SECONDS = 5
_MOST_SHOWN = 8


class Finding(NamedTuple):
    verdict: str
    why: str
    fault: Fault
    times: int


def open_trail(directory: str, writers: Iterable[int]) -> Trail | None:
    """None for a release without our lines, and on a full disk."""
    with suppress(OSError):
        return Trail(directory, writers) if Gate(directory).is_possible else None
    return None


class Watcher:
    """Each release's trail tells most. Where the new one leaves none, its log and its failed jobs stand in."""

    def __init__(self, context: Context, new: str, old: str | None) -> None:
        self._context, self.new, self.old = context, new, old
        self._directory = context.site.release(new)
        self.trail: Trail | None = None
        self.old_trail: Trail | None = None
        self.were_dying = False  # The old release's workers.
        self.old_killers: list[str] = []  # The jobs that ended them while it was proven.
        self.migrated_at = 0.0  # Until then, the new release may lack its schema.
        self.last_failed_job: int | None = None  # Its id, before the release went live.
        self.live_since = 0.0
        self.began = 0.0
        self._logs: dict[str, int] = {}
        self._recorded = {REQUEST: Tally(), JOB: Tally()}
        self._counted: set[str] = set()
        self._failed_jobs: dict[str, Fault] = {}  # By id, whichever release ran them.
        self._own_failed_jobs: dict[str, Fault] = {}
        self._why_uncounted = ""
        self._reached: dict[object, bool] = {}
        self._findings: list[Finding] = []
        self._unsure_since: float | None = None
        self._weighed_at = self._read_records_at = 0.0

    def begin(self, writers: Iterable[int] | None) -> None:
        """`writers` are the site's accounts. Without them no trail is opened."""
        self.began = self.live_since = self._read_records_at = time.time()
        self._logs = logged.sizes(self._directory)
        self.trail = None if writers is None else open_trail(self._directory, writers)

    def close(self) -> None:
        for trail in filter(None, [self.trail, self.old_trail]):
            trail.close()
        self.trail = self.old_trail = None

    @property
    def has_visitors(self) -> bool:
        return any(trail.has_visitors for trail in (self.trail, self.old_trail) if trail)

    def findings(self, is_final: bool = False) -> list[Finding]:
        if is_final or time.time() - self._weighed_at > _AGAIN_SECONDS:
            for trail in filter(None, [self.trail, self.old_trail]):
                trail.read()
            if self.old_trail:
                self.old_trail.bury_the_gone()
            if is_final or time.time() - self._read_records_at > _RECORDS_SECONDS:
                self._read_records()
            tallies = [(self.trail.tally, True)] if self.trail else []
            tallies += [(tally, False) for what, tally in self._recorded.items() if not self._is_told(what)]
            self._findings = [finding for tally, is_whole in tallies for finding in self._weigh(tally, is_whole)]
            self._weighed_at = time.time()
        return self._findings

    def is_unsure(self) -> bool:
        """Whether it is worth waiting a little for more requests and jobs."""
        if not any(finding.verdict in (SUSPECT, UNSURE) for finding in self.findings()):
            return False
        self._unsure_since = self._unsure_since or time.time()
        return time.time() - self._unsure_since < _UNSURE_SECONDS

    def killers(self) -> set[str]:
        return {finding.fault.name for finding in self.findings() if finding.fault.is_death}

    def _is_told(self, what: str) -> bool:
        return bool(self.trail and (self.trail.has_requests if what == REQUEST else self.trail.has_workers))

    def _read_records(self) -> None:
        self._read_records_at, faults = time.time(), []
        if not self._is_told(REQUEST) and "web" in self._context.host.roles:
            after, self._logs = self._logs, logged.sizes(self._directory)
            faults += [each for each in logged.in_logs(self._directory, _LOG_BYTES, after) if each.what == REQUEST]
        if not self._is_told(JOB) and self._context.needs_workers:
            faults += [fault._replace(at=time.time()) for fault in self.failed_jobs() if fault.id not in self._counted]
            self._counted.update(fault.id for fault in faults)
        for fault in filter(self._is_own, faults):
            self._recorded[fault.what].add(fault)

    def _is_own(self, fault: Fault) -> bool:
        return any(path.startswith(f"{self._directory}/") for path, _ in fault.frames)

    def failed_jobs(self) -> list[Fault]:
        """Those that the new release has failed for good."""
        try:
            if self.last_failed_job is None:
                raise Failure("They could not be read beforehand, so new ones cannot be told from old.")
            after = max([self.last_failed_job, *(int(id) for id in self._failed_jobs if id.isdigit())])
            for job in php.newest_failed(self._context.app(self.new), _FAILED_JOBS, after, self.live_since):
                fault = self._failed_jobs[job.id] = logged.of_failed_job(job.name, job.exception, job.id)
                if f"{self._directory}/" in job.exception:
                    self._own_failed_jobs[job.id] = fault
            self._why_uncounted = ""
        except Failure as failure:
            self._why_uncounted = failure.detail or failure.message
        return list(self._own_failed_jobs.values())

    def _weigh(self, tally: Tally, is_whole: bool) -> Iterable[Finding]:
        groups: dict[tuple[str, tuple[str, str]], list[Fault]] = {}
        for fault in tally.faults:
            groups.setdefault((fault.name, fault.cause), []).append(fault)
        for key, faults in groups.items():
            fault, times = faults[-1], tally.counts[key]
            if fault.missing_from_schema and tally.last_at[key] < self.migrated_at:
                yield Finding(CLEARED, "its migration had not run yet", fault, times)
            elif fault.what == JOB and not fault.is_death and self._context.config.workers.max_failed_jobs is not None:
                yield Finding(CLEARED, "`workers.max_failed_jobs` decides", fault, times)
            else:
                # A message that names its record makes a cause of each failure.
                alike = [each for each in tally.faults if (each.name, each.kind) == (fault.name, fault.kind)]
                distinct = len({each.id or each.at for each in alike}) if is_whole else len(alike)
                yield Finding(*weigh(self._evidence(fault, distinct, tally if is_whole else None)), fault, times)

    def _evidence(self, fault: Fault, times: int, tally: Tally | None) -> Evidence:
        before = self.old_trail.tally if self.old_trail else Tally()
        failed = [each for each in before.faults if each.name == fault.name and each.is_death == fault.is_death]
        is_alike = any(each.cause == fault.cause for each in failed)
        old_had_it = is_alike or bool(failed and before.served[fault.name] <= 0)
        old_had_it |= fault.kind == DIED_IN and (self.were_dying or fault.name in self.old_killers)
        old_share = before.failed_share(fault.what) if before.ill[fault.what] > 2 else 0
        key = fault.cause, tuple(fault.frames)
        if key not in self._reached:
            self._reached[key] = not old_had_it and self._changes.reach(fault)
        return Evidence(
            fault,
            times,
            served=max(0, tally.served[fault.name]) if tally else None,
            any_job_served=bool(tally and tally.well[JOB] > 0),
            is_reached=self._reached[key],
            is_job_changed=self._changes.has_job(fault),
            old_served=before.served[fault.name] > 0,
            old_had_it=old_had_it,
            is_on_record=self._past.has(fault, self.old),
            old_was_worse=bool(tally and old_share > max(0.5, tally.failed_share(fault.what))),
            has_log=self._past.has_log,
        )

    @cached_property
    def _past(self) -> Past:
        from .past import Past

        return Past(self._context, self.new)

    @cached_property
    def _changes(self) -> Changes:
        from .changes import Changes

        return Changes(self._context.site.release(self.old or "none"), self._directory)

    def describe(self, findings: Iterable[Finding]) -> str:
        ranked = sorted(findings, key=lambda finding: -finding.times)
        lines = [
            f"{times} x {fault.name or f'a {fault.what}'}: {fault.describe(self._directory)} ({why})"
            for _, why, fault, times in ranked[:_MOST_SHOWN]
        ]
        return "\n".join(lines + [f"and {len(ranked) - _MOST_SHOWN} more causes"] * (len(ranked) > _MOST_SHOWN))

    def blame(self, is_final: bool = False) -> Failure | None:
        blamed = [finding for finding in self.findings(is_final) if finding.verdict == BLAMED]
        how = f" in a way that release {self.old} did not." if self.old else "."
        message = f"Release {self.new} has failed {_count(blamed)}{how}"
        return (
            Failure(message, "Deploy a fix. `invoke logs` has the traces.", self.describe(blamed)) if blamed else None
        )

    def suspicion(self) -> Failure | None:
        suspect = [finding for finding in self.findings() if finding.verdict == SUSPECT]
        message = f"Release {self.new} has failed {_count(suspect)}, and we cannot tell whether it is to blame."
        fix = "Follow it with `invoke verify --watch 60`, or go back with `invoke rollback`."
        return Failure(message, fix, self.describe(suspect)) if suspect else None

    def count_failed_jobs(self, since: str) -> Failure | None:
        """Those of every release, if there are any."""
        self.failed_jobs()
        count = len(self._failed_jobs)
        causes = Counter(f"{job.name}: {job.describe(self._directory)}" for job in self._failed_jobs.values())
        detail = "\n".join(f"{times} x {cause}" for cause, times in causes.most_common(5))
        message = f"{count} {'job has' if count == 1 else 'jobs have'} failed since {since}"
        return Failure(message, "", detail) if count else None

    def excess(self, since: str) -> Failure | None:
        limit = self._context.config.workers.max_failed_jobs
        failed = None if limit is None else self.count_failed_jobs(since)
        if not failed or len(self._failed_jobs) <= (limit or 0):
            return None
        message = f"{failed.message}, and `workers.max_failed_jobs` is {limit}."
        return Failure(message, "See `invoke failed`.", failed.detail)

    def uncounted(self) -> Failure | None:
        """After `excess`."""
        is_blind = self._why_uncounted and self._context.config.workers.max_failed_jobs is not None
        message = "The failed jobs cannot be counted."
        return Failure(message, "Check `queue.failed`.", self._why_uncounted) if is_blind else None

    def blindness(self) -> Failure | None:
        """For a watch that was asked for, and could not have seen a failure."""
        if self.trail and not self.trail.is_ours:
            return Failure("Another run took over the watch.", "Watch again when it has ended.")
        if self._context.serves_web and not self._is_told(REQUEST) and not self._logs and not self.has_trail:
            fix = "Deploy with the config cache (`build.caches`), or have the app log to storage/logs."
            return Failure("Failed requests cannot be seen: the release leaves no trail and has no log.", fix)
        return None

    @property
    def has_trail(self) -> bool:
        return bool(self.trail and self.trail.is_installed)

    def note_the_rest(self, since: str) -> None:
        cleared = [finding for finding in self.findings() if finding.verdict in (CLEARED, UNSURE)]
        if cleared:
            verb = "has" if sum(finding.times for finding in cleared) == 1 else "have"
            message = f"{_count(cleared)} {verb} failed since {since}, and the release is not blamed"
            self._context.note(f"{message}:\n{self.describe(cleared)}")

    def summary(self) -> str:
        tallies = [*([self.trail.tally] if self.trail else []), *self._recorded.values()]
        said = []
        for what in (REQUEST, JOB):
            well, ill = sum(each.well[what] for each in tallies), sum(each.ill[what] for each in tallies)
            said.append(
                f"{ill} of {well + ill} {what}s failed" if self._is_told(what) else f"{ill} failed {what}s on record"
            )
        return ", ".join(said)

    def retry_advice(self) -> str:
        """For the jobs that the new release has failed. Those that would have failed anyway are left out."""
        failed = self.failed_jobs()
        jobs = [finding for finding in self.findings(is_final=True) if finding.fault.what == JOB]
        anyway = {each.fault.name for each in jobs if each.why == KNOWN} - {
            each.fault.name for each in jobs if each.verdict != CLEARED
        }
        ours, command = [fault for fault in failed if fault.name not in anyway], f"invoke retry --release {self.new}"
        classes = [f" --class {shlex.quote(name)}" for name in sorted({fault.name for fault in ours})]
        commands = [command + each for each in (classes if len(ours) < len(failed) else [""])]
        count = (
            f"{len(ours)}{' or more' * (len(self._failed_jobs) >= _FAILED_JOBS)} {'job' if len(ours) == 1 else 'jobs'}"
        )
        return "\n".join([f"Release {self.new} failed {count}. To retry just those:", *commands]) if ours else ""


def _count(findings: list[Finding]) -> str:
    totals = {what: sum(each.times for each in findings if each.fault.what == what) for what in (REQUEST, JOB)}
    return " and ".join(f"{count} {what}{'s' * (count > 1)}" for what, count in totals.items() if count)
