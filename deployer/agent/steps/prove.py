"""The workers' part of a run: refusing a set-up that cannot work, restarting them, and proving them."""

from __future__ import annotations

import os
import time
from typing import Sequence

from ...protocol.failure import Failure
from ..context import Context
from ..processes import kinds, privileges, refusals, report, restart, upkeep
from ..processes.census import Observation
from ..processes.judge import FAIL, PASS
from ..processes.proof import Proof, has_queue_workers
from ..processes.refusals import Powers, Refusal
from ..processes.slots import is_called
from ..release.migrations.kinds import AFTER, HELD, LAST
from ..run import Run
from ..site.history import History
from . import maintenance, migrate, watch


def worker_refusals(
    context: Context, observation: Observation, releases: Sequence[str], known: History, act: bool = False
) -> list[Refusal]:
    """With `act`, a start limit that is in the way is reset, where we may."""
    observation = observation.under(context.config.workers.mode)
    if not (observation.workers or observation.slots):
        return []
    app = next((app for app in map(context.app, releases) if app.boots), None)
    powers = Powers(
        privileges.user_name(os.geteuid()),
        lambda slot: slot.manager.can_start(slot),
        lambda slot: slot.manager.forget_starts(slot) if act else slot.manager.can_start(slot),
        lambda worker: privileges.may_signal(worker.process),
    )
    stamp_works = not app or restart.stamp_works(app)
    return refusals.find(observation, context.site.root, powers, stamp_works, [moment for moment, _ in known.switches])


def require_restartable(context: Context, observation: Observation, live: str | None, known: History) -> None:
    found = worker_refusals(context, observation, [live] if live else [], known, act=True)
    if found:
        messages, fixes = dict.fromkeys(each.message for each in found), dict.fromkeys(each.fix for each in found)
        raise Failure("\n".join(messages), "\n".join(fixes))


def require_restartable_workers(run: Run) -> None:
    run.observations.append(run.context.census.look())
    require_restartable(run.context, run.observations[-1], run.previous, run.history)


def restart_and_prove(run: Run, release: str) -> None:
    proof, watcher = Proof(run.context, release, run.observations), watch.follow(run, release)
    # What only removes cannot be undone, so each worker must also last a whole poll first.
    proof.trail, proof.counts_turns = watcher.trail, run.is_going_back or LAST not in run.migrates
    if not _awaits_a_migration(run):
        watcher.migrated_at = min(watcher.migrated_at, time.time())
    # No worker restarts until every host is healthy, and all hosts write the same stamp.
    second = max(run.meet("healthy", proof.propose_stamp()).values())
    if not run.is_going_back:
        _name_pinned_loops(run, release)
    if not proof.has_work:
        maintenance.end(run)
        watch.judge(run)
        return
    try:
        _restart(run, proof, second)
        maintenance.end(run)
        _prove(run, proof)
    finally:
        proof.horizon.release()
    if run.config.workers.ping and proof.has_queues and not run.is_going_back:
        from .ping import ping

        ping(run)


def _name_pinned_loops(run: Run, release: str) -> None:
    """Between its runs no PHP process shows such a loop, and it never ends by itself."""
    for process in run.observations[-1].table.values():
        commands = upkeep.commands_in_own_directory(process)
        held = run.site.release_of((privileges.links(process) or [""])[0]) if commands else None
        for command in commands if held not in (None, release) else ():
            invocation = kinds.parse(["php", "artisan", command])
            if invocation and not (invocation.kind.is_known or is_called(run.config.workers.ignore, invocation, None)):
                said = f"A shell loop (pid {process.pid}) runs `{command}` in release {held}, and will go on doing so."
                fix = f"Have it run {run.site.link}/artisan by that whole path, and restart it."
                if command == "schedule:run":
                    run.doubts.append(Failure(said, fix))
                else:
                    run.context.note(f"{said} {fix}")


def _awaits_a_migration(run: Run) -> bool:
    return bool(migrate.left_to_last_wave(run)) or run.migrates >= {HELD, AFTER}


def _restart(run: Run, proof: Proof, second: int) -> None:
    with run.step("restart") as step:
        # In a rolling deploy, a stamp in a shared cache would restart every host's workers in every wave.
        by_signals = len(run.wave) < len(run.fleet.hosts) and proof.can_signal_all()
        needs_stamp = not by_signals and (not run.is_going_back or proof.old(proof.look()))
        step.summary = proof.restart(second if needs_stamp else None)


def _prove(run: Run, proof: Proof) -> None:
    with run.step("verify") as step:
        try:
            outcome = proof.until_settled(lambda: watch.check(run), not run.is_returning, lambda: watch.needs_time(run))
        finally:
            run.rows = proof.rows
            step.summary = report.summary(run.rows)
        if outcome == FAIL and not watch.is_excused(run, run.rows):
            raise report.explain(run.rows, run.app_log.errors())
        watch.judge(run)
        watch.remember(run)
        if outcome != PASS:
            run.doubts.append(report.explain(run.rows))
        elif run.context.needs_workers and not has_queue_workers(run.rows):
            _note_no_workers(run)
        if not run.is_going_back:
            watch.note_failed_jobs(run)


def _note_no_workers(run: Run) -> None:
    none = report.no_workers()
    # On the way back, it is enough that the site is as it was.
    if run.is_first or run.is_going_back:
        run.context.note(f"{none.message} {none.fix}")
    else:
        run.doubts.append(none)
