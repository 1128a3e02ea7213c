"""The deploy and the rollback, as each host runs them. From the switch on, neither needs the client."""

from __future__ import annotations

from typing import Callable

from ..protocol.releasing import Options, RunResult
from . import app
from .context import Context
from .run import Run
from .steps import (
    build,
    causes,
    check,
    ending,
    files,
    go_live,
    hold,
    maintenance,
    migrate,
    own_queue,
    prove,
    rehearse,
    remove,
    settings,
    watch,
)

Steps = Callable[[Run], None]


def deploy(context: Context, options: Options) -> RunResult:
    return conduct(Run(context, "deploy", options), _deploy, go_back, remove.what_only_removes)


def rehearsal(context: Context, options: Options) -> RunResult:
    return conduct(Run(context, "rehearse", options), _rehearsal, on_failure=None)


def rollback(context: Context, options: Options) -> RunResult:
    return conduct(Run(context, "rollback", options), _rollback, on_failure=None)


def _make_release(run: Run) -> None:
    check.before_deploy(run)
    build.upload(run)
    if not run.is_rehearsal:
        watch.begin(run)
    build.build(run)
    settings.require_accepted(run)
    own_queue.require(run, run.options.accept_settings)
    rehearse.code(run)


@causes.named
def _deploy(run: Run) -> None:
    _make_release(run)
    hold.keep_jobs_for(run, run.record.id)
    migrate.agree(run)
    migrate.before_switch(run)
    rehearse.pages_and_worker(run)
    maintenance.begin(run)
    watch.follow(run, run.record.id)
    hold.switch(run)
    migrate.after_switch(run)
    go_live.check_health(run)
    rehearse.what_was_put_off(run)
    prove.restart_and_prove(run, run.record.id)
    migrate.after_restart(run)
    rehearse.what_is_left(run)
    watch.go_on(run)
    own_queue.claim(run)


@causes.named
def _try_release(run: Run) -> None:
    _make_release(run)
    rehearse.pages_and_worker(run)
    rehearse.what_is_left(run)


def _rehearsal(run: Run) -> None:
    try:
        _try_release(run)
    finally:
        rehearse.leave_nothing(run)


def _rollback(run: Run) -> None:
    check.before_rollback(run)
    return_to(run, run.record.id)
    rehearse.after_rollback(run)


def return_to(run: Run, release: str) -> None:
    with ending.recorded_once_live(run, release):  # The workers go back even when the web tier is unwell.
        files.carry_back(run, release)
        hold.keep_jobs_for(run, release)
        go_live.switch(run, release)
        go_live.check_health(run)
    prove.restart_and_prove(run, release)


def go_back(run: Run) -> None:
    """Never migrate:rollback, which destroys data."""
    release = ending.turn_back(run)
    if release:
        settings.before_going_back(run, release)
        return_to(run, release)
    elif run.is_kept and not run.rows:
        prove.restart_and_prove(run, run.record.id)


def conduct(run: Run, steps: Steps, on_failure: Steps | None, once_proven: Steps | None = None) -> RunResult:
    with ending.recorded(run):
        with watch.ending_a_watch(run):
            check.take_lock(run)
        steps(run)
        run.fleet.meet("proven")
    if run.problems and run.has_switched and on_failure:
        with ending.recorded(run):
            on_failure(run)
    elif once_proven and not run.problems:
        with ending.recorded(run):
            once_proven(run)
    rehearse.end(run)
    app.end_unused()
    for errand in run.errands:
        errand.wait()
    return run.report(ending.conclude(run))
