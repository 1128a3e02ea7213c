"""How a run ends: turning back, the outcome, and the record of it."""

from __future__ import annotations

import traceback
from contextlib import contextmanager
from typing import Iterator

from .. import hooks
from ..commands import log
from ..failure import Failure
from ..fleet import FAILED, LEFT, Stopped
from ..run import ABORTED, DEPLOYED, NEEDS_ATTENTION, ROLLED_BACK, UNPROVEN, Run
from ..site import other_tools
from . import maintenance
from .migrate import StillMigrating


@contextmanager
def recorded(run: Run) -> Iterator[None]:
    """Keep a failure for the report, and tell the other hosts."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, Failure):
            log.debug("%s", traceback.format_exc())
        # A transfer or a build that was cut off fails in its own words, which hide the cause.
        trouble = "" if run.fleet.committed or isinstance(error, StillMigrating) else run.fleet.trouble()
        run.problems.append(Stopped(trouble) if trouble else Failure.of(error))
        run.context.link.close_pipe()
        if run.action == "rollback" and run.has_switched:
            return  # The other hosts have nothing better to go to.
        run.fleet.post(FAILED)


def turn_back(run: Run) -> bool:
    """Whether there is a way back."""
    run.fleet.retreat()
    if isinstance(run.problems[0], StillMigrating):
        return False
    if not run.fallback:
        run.problems.append(Failure("There is no earlier release to go back to.", "Fix the cause, and deploy again."))
        return False
    run.is_going_back = True
    run.doubts.clear()
    run.rows = []
    run.context.link.emit("turn", to=run.fallback, problem=run.context.describe(run.problems[0]))
    return True


def outcome_of(action: str, switched: bool, went_back: bool, problems: int, doubts: int, schema_gone: bool) -> str:
    if not problems:
        return UNPROVEN if doubts else DEPLOYED
    if not switched:
        return NEEDS_ATTENTION if schema_gone and action != "rollback" else ABORTED
    return ROLLED_BACK if went_back and problems == 1 and not doubts and not schema_gone else NEEDS_ATTENTION


def conclude(run: Run) -> str:
    run.fleet.retreat()
    run.fleet.post(LEFT)
    is_new = run.release is not None and run.action != "rollback"
    breaking = [name for name, breaks in run.record.migrations.items() if breaks] if is_new and not run.is_first else []
    is_unknown = bool(breaking) or any(isinstance(problem, StillMigrating) for problem in run.problems)
    outcome = outcome_of(
        run.action, run.has_switched, run.is_going_back, len(run.problems), len(run.doubts), is_unknown
    )
    if run.problems and breaking:
        fix = "Deploy a fix, or restore the database." + (" Then run `invoke up`." if run.is_lowered else "")
        run.problems.append(Failure(f"The older code may need what {', '.join(breaking)} dropped or renamed.", fix))
    if run.applied and (run.problems or run.action == "rollback"):
        run.context.note(f"These migrations stay applied: {', '.join(run.applied)}.")
    if not hasattr(run, "history"):
        return outcome
    if not run.has_switched and not breaking:
        with run.tolerating("leave maintenance mode"):
            maintenance.end(run)
    if run.release:
        with run.tolerating("write the history"):
            _record(run, outcome)
    if run.problems:
        hooks.run(run, "on", "failure")
    return outcome


def _record(run: Run, outcome: str) -> None:
    if run.action != "rollback":
        run.record.status = {DEPLOYED: "passed", UNPROVEN: "unproven"}.get(outcome, "failed")
    abandoned = run.record if run.is_going_back else run.history.find(run.previous)
    went_back = run.is_going_back or (run.action == "rollback" and run.has_switched)
    if went_back:
        run.record.rolled_back = False
    if went_back and abandoned and abandoned.id != run.site.current():
        abandoned.rolled_back = True
    run.save_history()
    if went_back and abandoned and abandoned.rolled_back:
        other_tools.mark_bad(run.site, abandoned.id, run.context.by)
    if run.has_switched and not run.is_going_back:
        other_tools.announce(run.site, run.record, run.action == "rollback")


def unlock(run: Run) -> None:
    with run.tolerating("release the lock"):
        other_tools.drop_deployer_lock(run.site)
        # A run that changed nothing leaves the word of an interrupted one for the next.
        run.lock.release(keep_interruption=not run.has_switched)
    live = run.site.current()
    run.context.afterwards.append(lambda: run.trees.tidy(live, run.lock.wanted))
