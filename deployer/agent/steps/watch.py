"""Watching a release from the switch on, and turning back when it is to blame for what fails."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import contextmanager
from typing import Iterator

from ...protocol.failure import Failure
from ..processes import report
from ..processes.judge import DOUBT, FAIL, Row
from ..processes.proof import Watch
from ..release.gate import is_locked
from ..release.migrations.kinds import AFTER, HELD
from ..run import Run
from ..site import accounts, lock
from ..watch import lately, polls
from ..watch.faults import JOB
from ..watch.watcher import Watcher, open_trail

STEP, _ENDED = "watch", "watch ended"
_SINCE = "the switch"
# On a site with visitors, even if it has no worker to wait for.
_LEAST_SECONDS = 1.5
_ROUND_SECONDS = 0.05
_GIVE_WAY_SECONDS = 120


class _Ended(Exception):
    pass


def _writers(run: Run) -> set[int]:
    try:
        return accounts.of_site(run.context, run.observations[-1])
    except Failure:  # A deploy has been refused for that by now, and nothing blocks a rollback.
        return set()


def begin(run: Run) -> None:
    """See how the live release fares, while the new one is built."""
    watcher = run.watchers[run.record.id] = Watcher(run.context, run.record.id, run.previous)
    if run.previous:
        watcher.old_trail = open_trail(run.site.release(run.previous), _writers(run))
        proven = lately.read(run.context)
        watcher.were_dying = bool(lately.suspects(run.context, run.observations[-1], proven))
        watcher.old_killers = proven.killers


def follow(run: Run, release: str) -> Watcher:
    """From now on, if not from earlier."""
    watcher = run.watchers.setdefault(release, Watcher(run.context, release, run.previous))
    if not watcher.began:
        watcher.begin(_writers(run))
        watcher.migrated_at = 0 if run.migrates.isdisjoint([HELD, AFTER]) else float("inf")
    watcher.last_failed_job, watcher.live_since = run.last_failed_job, run.switched_at or watcher.began
    return watcher


def _on_trial(run: Run) -> Watcher | None:
    return None if run.is_returning or run.is_kept else run.watchers[run.record.id]


def check(run: Run, is_final: bool = False) -> None:
    """Raises as soon as the release is to blame. A first release has nothing to go back to, so that can wait."""
    run.fleet.check()
    watcher = _on_trial(run)
    failure = watcher and watcher.blame(is_final)
    if failure and run.previous:
        raise failure


def needs_time(run: Run) -> bool:
    watcher, is_early = _on_trial(run), time.time() < run.switched_at + _LEAST_SECONDS
    return bool(watcher and (watcher.is_unsure() or (is_early and watcher.has_visitors)))


def judge(run: Run) -> None:
    """At the end of the proof."""
    while needs_time(run):
        check(run)
        time.sleep(_ROUND_SECONDS)
    check(run, is_final=True)
    if watcher := _on_trial(run):
        _require_few_failed_jobs(watcher)
        if not run.options.watch:
            _give_verdict(run, watcher)


def _require_few_failed_jobs(watcher: Watcher) -> None:
    if excess := watcher.excess(_SINCE):
        raise excess


def _give_verdict(run: Run, watcher: Watcher) -> None:
    run.doubts += filter(None, [watcher.blame(), watcher.suspicion(), watcher.uncounted()])
    watcher.note_the_rest(_SINCE)


def note_failed_jobs(run: Run) -> None:
    """Unless the verdict names some."""
    watcher = run.watchers[run.record.id]
    is_told = _on_trial(run) and any(finding.fault.what == JOB for finding in watcher.findings())
    if not is_told and (failed := watcher.count_failed_jobs(_SINCE)):
        run.context.note(f"{failed.message}:\n{failed.detail}")


def remember(run: Run) -> None:
    watcher = _on_trial(run)
    lately.write(run.context, run.rows, watcher.killers() if watcher else None)


def is_excused(run: Run, rows: list[Row]) -> bool:
    """Whether the workers fail only as those of the old release did, so that going back would not help."""
    watcher = _on_trial(run)
    if not (watcher and run.previous):
        return False
    failed = [row for row in rows if row.verdict == FAIL]
    if all(map(polls.is_about, failed)):
        workers, trail = [row.worker for row in failed if row.worker], watcher.old_trail
        return bool(trail and trail.polls_threw) or polls.is_refused(run.context.app(run.previous), workers)
    # Only a trail would tell a job's doing from a crash.
    return watcher.were_dying and not watcher.has_trail and all(row.state == "crashed" for row in failed)


def go_on(run: Run) -> None:
    """`--watch`: once every host is proven, for so much longer."""
    if not run.options.watch or run.is_rollback:
        return
    run.fleet.meet("proven")
    run.wave = run.peers = run.fleet.hosts
    watcher, until = follow(run, run.record.id), time.time() + run.options.watch
    watcher.migrated_at = min(watcher.migrated_at, time.time())
    run.journal(STEP)
    with run.context.step(STEP) as step:
        run.context.status(f"For {run.options.watch:g} s. It goes on if you leave, and `invoke rollback` ends it")
        try:
            _watch_until(run, watcher, until)
        except _Ended:
            run.fleet.post(_ENDED)
            run.doubts.append(Failure("A rollback ended the watch."))
        else:
            _give_verdict(run, watcher)
        step.summary = watcher.summary()
        run.fleet.meet("watched")


def _watch_until(run: Run, watcher: Watcher, until: float) -> None:
    workers, counted_at = Watch(run.context, run.record.id, wait=run.config.workers.start_timeout), 0.0
    workers.trail, workers.is_long = watcher.trail, True

    def look() -> None:
        nonlocal counted_at
        if is_locked(run.site.state) or run.fleet.posters(_ENDED):
            raise _Ended
        check(run)
        failed = workers.hopeless()
        if failed and run.previous and not watcher.were_dying and not is_excused(run, failed):
            run.rows = workers.rows
            raise report.explain(failed, run.app_log.errors())
        if time.time() - counted_at > 1:
            counted_at = time.time()
            _require_few_failed_jobs(watcher)

    outcome = workers.until_settled(look, goes_on=lambda: time.time() < until or watcher.is_unsure())
    counted_at = 0
    look()
    check(run, is_final=True)
    run.doubts += filter(None, [watcher.blindness()])
    run.rows = workers.rows
    if outcome in (FAIL, DOUBT) and not run.doubts:
        run.doubts.append(report.explain(run.rows))


@contextmanager
def ending_a_watch(run: Run) -> Iterator[None]:
    """While a rollback waits for the lock. A deploy that is only watching sees this, and gives way."""
    if not (run.is_rollback and os.path.isdir(run.site.state)):
        yield
        return
    descriptor = os.open(run.site.state, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if lock.is_held(run.state) and (run.state.read("journal") or {}).get("step") == STEP:
            run.options.lock_wait = max(run.options.lock_wait, _GIVE_WAY_SECONDS)
        yield
    finally:
        os.close(descriptor)


def end(run: Run) -> None:
    failed = run.watchers.get(run.record.id) if run.problems and run.has_switched and not run.is_rollback else None
    if failed:
        failed.last_failed_job = run.last_failed_job
        with run.tolerating("list the jobs that the release failed"):
            advice = failed.retry_advice()
            run.problems[0].fix = "\n".join(filter(None, [run.problems[0].fix, advice]))
    for watcher in run.watchers.values():
        watcher.close()
