"""How a run ends: turning back, the outcome, and the record of it."""

from __future__ import annotations

import os
import traceback
from contextlib import closing, contextmanager
from typing import Iterator, NamedTuple
from urllib.parse import unquote

from ...protocol.calls import FAILED, LEFT
from ...protocol.events import RollingBack
from ...protocol.failure import Failure
from ...protocol.programs import log
from ...protocol.releasing import BrokenPage
from ...protocol.reports import Outcome
from .. import hooks
from ..app import App
from ..fleet import Stopped
from ..php import app as php
from ..run import ABORTED, DEPLOYED, NEEDS_ATTENTION, ROLLED_BACK, UNPROVEN, Run
from ..site import other_tools
from . import maintenance, migrate, prune, watch

_MAY_SERVE, _GOING_BACK = "back: may serve", "back: going regardless"


class End(NamedTuple):
    failures: int = 0  # The first stops the run. Any other came on the way back.
    has_doubts: bool = False
    has_switched: bool = False
    went_back: bool = False
    is_schema_in_doubt: bool = False

    @property
    def outcome(self) -> Outcome:
        if not self.failures:
            return UNPROVEN if self.has_doubts else DEPLOYED
        if self.is_schema_in_doubt:
            return NEEDS_ATTENTION
        if not self.has_switched:
            return ABORTED
        return ROLLED_BACK if self.went_back and self.failures == 1 and not self.has_doubts else NEEDS_ATTENTION


@contextmanager
def recorded(run: Run) -> Iterator[None]:
    """Keep a failure for the report, and tell the other hosts."""
    try:
        yield
    except Exception as error:
        _keep(run, error)


@contextmanager
def recorded_once_live(run: Run, release: str) -> Iterator[None]:
    """As `recorded`, but a failure that left another release live goes on up."""
    try:
        yield
    except Exception as error:
        if not run.has_switched or run.site.current() != release:
            raise
        _keep(run, error)


def _keep(run: Run, error: Exception) -> None:
    if not isinstance(error, Failure):
        log.debug("%s", traceback.format_exc())
    # A transfer or a build that was cut off fails in its own words, which hide the cause.
    trouble = "" if run.fleet.committed or isinstance(error, migrate.MigrationFailure) else run.fleet.trouble()
    problem = Stopped(trouble) if trouble else Failure.of(error)
    if run.is_going_back:
        problem.message = f"On the way back to {run.fallback}: {problem.message}"
    run.problems.append(problem)
    run.context.link.close_pipe()
    run.fleet.post(FAILED)


def turn_back(run: Run) -> str | None:
    """The release to go back to, if there is a way back."""
    run.fleet.retreat()
    if migrate.is_still_running(run):
        return None
    if not run.fallback:
        run.problems.append(Failure("There is no earlier release to go back to.", "Fix the cause, and deploy again."))
        return None
    run.is_kept = _must_stay(run, run.fallback)
    if run.is_kept:
        return None
    run.is_going_back = True
    run.doubts, run.rows, run.health = [], [], None
    run.context.link.emit(RollingBack(run.fallback, run.context.describe(run.problems[0])))
    return run.fallback


def _must_stay(run: Run, fallback: str) -> bool:
    """Whether a migration has left the release before this one unable to serve. All hosts come to one answer."""
    crossed = migrate.crossed(run, fallback) if len(run.wave) == len(run.fleet.hosts) else {}
    if not crossed:  # The usual way back waits for nobody.
        run.fleet.post(_GOING_BACK)
        run.fleet.post(_MAY_SERVE)
        return False
    broken = next(filter(None, run.fleet.meet(_MAY_SERVE, _broken_page(run, fallback)).values()), None)
    if not broken or run.fleet.posters(_GOING_BACK):
        return False
    message = f"Release {run.release} stays live: after {', '.join(crossed)}, release {fallback} {broken.why}."
    run.problems.append(
        Failure(message, "Deploy a fix. To go back anyway, use `invoke rollback --yes`.", broken.evidence)
    )
    return True


def _broken_page(run: Run, release: str) -> BrokenPage | None:
    with closing(App(run.context.php, run.site.release(release))) as app:
        try:
            base = app.facts.url.rstrip("/")
            urls = [*([run.web.url] if run.web else []), f"{base}/"]
            down = php.down(app)
            found = php.broken_page(app, urls, unquote(down.cookie or "") if down else "")
        except Failure as failure:
            return None if app.boots else BrokenPage("does not boot", run.context.redact(failure.detail))
    return BrokenPage(f"fails on {found.path}", run.context.redact(found.error)) if found else None


def conclude(run: Run) -> Outcome:
    """Decide the outcome, record it, clean up and unlock."""
    run.fleet.retreat()
    run.fleet.post(LEFT)
    run.gates.lift()
    watch.end(run)
    if not run.is_locked:
        return ABORTED
    outcome = _judge(run)
    _explain_what_stays(run)
    if run.release:
        with run.tolerating("write the history"):
            _record(run, outcome)
    if run.problems:
        hooks.run(run, "on", "failure")
    # A migration that still runs needs its release, and holds the lock. The journal says whose that is.
    if not migrate.is_still_running(run):
        prune.prune(run)
        with run.tolerating("remove old backups"):
            _expire_backups(run)
        _unlock(run)
    return outcome


def _judge(run: Run) -> Outcome:
    live = run.site.current()
    if not run.problems and run.has_switched and live != run.release:
        run.problems.append(Failure(f"Something else moved `current` to {live} meanwhile.", "Deploy again."))
    crossed = migrate.crossed(run, live) if run.problems else {}
    is_schema_in_doubt = bool(crossed) or migrate.is_still_running(run)
    end = End(len(run.problems), bool(run.doubts), run.has_switched, run.is_going_back, is_schema_in_doubt)
    if live and crossed:
        run.problems.append(Failure(migrate.harm(live, crossed), "Deploy a fix, or restore the database."))
    return end.outcome


def _explain_what_stays(run: Run) -> None:
    if run.applied and (run.problems or (run.is_rollback and run.has_switched)):
        run.context.note(f"These migrations stay applied: {migrate.named(run.applied)}.")
    # A site that an interrupted run took down may have half a schema, so only a run that switches brings it up.
    if not run.has_switched and not run.lock.found_lowered:
        with run.tolerating("leave maintenance mode"):
            maintenance.end(run)
    if run.is_lowered:
        run.context.note("The site stays in maintenance mode. When it can run again, use `invoke up`.")


def _record(run: Run, outcome: Outcome) -> None:
    if not run.is_rollback and not run.is_proven:
        run.record.status = {DEPLOYED: "passed", UNPROVEN: "unproven"}.get(outcome, "failed")
    if not run.problems:
        run.record.migrations.update({each.name: each.breaks for each in migrate.left_to_last_wave(run)})
    abandoned = _abandoned(run)
    for record in run.history.records if abandoned else []:
        record.rolled_back = record.id == abandoned or (record.rolled_back and record.id != run.site.current())
    run.save_history()
    if abandoned:
        other_tools.mark_bad(run.site, abandoned, run.context.by)
    if run.has_switched and not run.is_going_back:
        other_tools.announce(run.site, run.record, run.is_rollback)


def _abandoned(run: Run) -> str | None:
    """The release that this run rolled back from."""
    left = run.release if run.is_going_back else run.previous
    return left if run.is_returning and left != run.site.current() else None


def _expire_backups(run: Run) -> None:
    if os.path.isdir(run.state.path("backups")):
        from ..site import backups

        backups.expire(run.state.path("backups"))


def _unlock(run: Run) -> None:
    with run.tolerating("release Deployer's lock"):
        other_tools.drop_deployer_lock(run.site)
    with run.tolerating("release the lock"):
        # A run that changed nothing leaves the word of an interrupted one for the next.
        run.lock.release(run.context.note, keep_interruption=not run.has_switched)
    live = run.site.current()
    run.context.afterwards.append(lambda: run.trees.tidy(live, run.lock.wanted))
