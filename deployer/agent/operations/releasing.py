"""Deploy and rollback; and verify, which takes no lock and writes nothing."""

from __future__ import annotations

from importlib import import_module

from ...protocol.failure import Failure
from ...protocol.releasing import Deploy, ExpectDeploy, Rehearse, Rollback, RunResult, UnpackAhead, Verify
from ...protocol.reports import HostReport, Outcome
from ..context import Context
from ..processes import kinds, report
from ..processes.judge import DOUBT, FAIL
from ..processes.proof import Watch, has_queue_workers
from ..site import unfinished
from ..site.history import History
from ..site.state import State
from ..web.health import Web, unshown
from . import answers


@answers(ExpectDeploy)
def expect_deploy(context: Context, _: ExpectDeploy) -> None:
    from ..steps import build

    build.read_ahead(context)
    for name in "..sequence", "..rehearsal.conduct":
        import_module(name, __package__)


@answers(UnpackAhead)
def unpack_ahead(context: Context, request: UnpackAhead) -> None:
    from ..steps import build

    build.unpack_ahead(context, request.documents, request.options)


@answers(Deploy)
def deploy(context: Context, request: Deploy) -> RunResult:
    from .. import sequence

    return sequence.deploy(context, request.options)


@answers(Rehearse)
def rehearse(context: Context, request: Rehearse) -> RunResult:
    from .. import sequence

    return sequence.rehearsal(context, request.options)


@answers(Rollback)
def rollback(context: Context, request: Rollback) -> RunResult:
    from .. import sequence

    return sequence.rollback(context, request.options)


@answers(Verify)
def verify(context: Context, request: Verify) -> RunResult:
    unfinished.note(context)
    live, health = context.live(), None
    problems: list[Failure] = []
    doubts: list[Failure] = []
    watch = Watch(context, live, wait=request.wait)
    if watch.has_work:
        with context.step("verify") as step:
            outcome = watch.until_settled()
            if outcome in (FAIL, DOUBT):
                (problems if outcome == FAIL else doubts).append(report.explain(watch.rows))
            elif context.needs_workers and not has_queue_workers(watch.rows):
                problems.append(report.no_workers())
            step.summary, step.ok = report.summary(watch.rows), not problems
    try:
        if context.serves_web:
            with context.step("health") as step:
                is_octane = context.census.look().runs(kinds.OCTANE)
                web = Web(context, live)
                health = web.check(is_octane)
                step.summary = str(health)
                # Another tool's release has no beacon, and this check may write none.
                record = History(State(context.site.state)).find(live)
                if web.is_unshown(health, is_octane) and record and record.ours:
                    doubts.append(unshown(health, is_octane))
    except Failure as failure:
        problems.append(failure)
    if request.watch and not problems:
        from ..watch import verifying

        verifying.watch(context, live, request.watch, problems, doubts)
    if context.site.current() != live:
        problems.append(Failure(f"`current` moved to {context.site.current()} during the check.", "Verify again."))
    ending: Outcome = "aborted" if problems else "unproven" if doubts else "deployed"
    workers = [report.as_worker(row) for row in watch.rows]
    found = [context.describe(problem) for problem in problems + doubts]
    return RunResult(
        live, HostReport(context.fleet.me, ending, context.site.current(), health, workers, problems=found)
    )
