"""Restarting the workers on the live release, under the site's lock."""

from __future__ import annotations

from ...protocol.calls import FAILED
from ...protocol.failure import Failure
from ...protocol.releasing import RunResult
from ...protocol.reports import HostReport, Outcome
from ...protocol.restart import Restart
from ..context import Context
from ..processes import report
from ..processes.judge import DOUBT, FAIL
from ..processes.renewal import Renewal, pool_names
from ..site import accounts
from ..site.history import History
from ..site.state import State
from ..steps.check import lock_in_turn
from ..steps.prove import require_restartable
from ..watch import lately, trail
from ..watch.watcher import open_trail
from . import answers


@answers(Restart)
def restart_workers(context: Context, request: Restart) -> RunResult:
    fleet, held = context.fleet, None
    try:
        context.live()
        state = State(context.site.state)
        held = lock_in_turn(context, state, "restart", request.lock_wait)
        held.record("restart", release=context.live())
        return _restart(context, request, History(state))
    except Failure as failure:
        fleet.post(FAILED)
        outcome: Outcome = "needs_attention" if fleet.committed else "aborted"
        live = context.site.current()
        return RunResult(live, HostReport(fleet.me, outcome, live, problems=[context.describe(failure)]))
    finally:
        if held:
            held.release(context.note)


def _restart(context: Context, request: Restart, history: History) -> RunResult:
    live, fleet = context.live(), context.fleet
    with context.step("check") as step:
        renewal = Renewal(context, live, request.pool, request.force)
        require_restartable(context, renewal.first, live, history)
        if renewal.finds_any and not context.app(live).boots:
            why = "The live release does not boot, so a restarted worker would not come back."
            raise Failure(why, "See why with `invoke doctor`.")
        if not any(fleet.meet("found", renewal.finds_any).values()):
            raise _nothing_to_restart(context, request.pool)
        second = max(fleet.meet("checked", renewal.propose_stamp()).values())
        writers = accounts.of_site(context, renewal.first)
        step.summary = f"{live} is live"
    fleet.commit()
    fleet.retreat()  # From here, each host sees its own workers through, whatever becomes of the others.
    app_log, directory = report.AppLog(f"{context.site.link}/storage"), context.site.release(live)
    if not trail.is_taken(directory):  # By `verify --watch`, which would go blind.
        renewal.trail = open_trail(directory, writers)
    try:
        with context.step("restart") as step:
            step.summary = renewal.begin(second, is_partial=bool(request.pool) or context.is_partial)
        with context.step("verify") as step:
            verdict = renewal.until_settled()
            step.summary, step.ok = report.summary(renewal.rows), verdict != FAIL
    finally:
        renewal.horizon.release()
        if renewal.trail:
            renewal.trail.close()
    rows = renewal.reported_rows()
    lately.write(context, rows)
    problems = [report.explain(rows, app_log.errors())] if verdict in (FAIL, DOUBT) else []
    if problems and not request.force and any(row.state in ("draining", "stale") for row in rows):
        problems[0].fix = "If it hangs, `invoke restart --force` ends it. Otherwise it restarts when its job ends."
    outcome: Outcome = "needs_attention" if verdict == FAIL else "unproven" if verdict == DOUBT else "deployed"
    workers, found = list(map(report.as_worker, rows)), list(map(context.describe, problems))
    return RunResult(live, HostReport(fleet.me, outcome, live, workers=workers, problems=found))


def _nothing_to_restart(context: Context, pool: str | None) -> Failure:
    names = pool_names(context.census.look().under(context.config.workers.mode))
    if pool and names:
        return Failure(f"No pool is called {pool}.", f"Choose one of: {', '.join(names)}.")
    return Failure("There are no workers or daemons to restart.", "`invoke units` writes the files for them.")
