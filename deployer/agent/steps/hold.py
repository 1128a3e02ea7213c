"""Making work wait: jobs that need the next release, and all traffic while a migration breaks both."""

from __future__ import annotations

import threading
import time
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Callable, Iterator

from ...protocol.failure import Failure
from ..processes import jobs, kinds, procfs, restart
from ..processes.census import SCHEDULER, Observation, Worker
from ..processes.proof import drain_seconds
from ..release import gate
from ..release.gate import Gate
from ..release.migrations.kinds import HELD
from ..run import Run
from ..site import accounts
from ..web.follow import follow_switch
from . import go_live, migrate, old_requests

if TYPE_CHECKING:
    from .migrate_watch import Batch

_LONGEST_PAUSE = 60


def obstacle(is_octane: bool, is_cached: bool) -> str:
    """Why requests cannot be held, if so."""
    return "Octane serves them" if is_octane else "" if is_cached else "the config is not cached (`build.caches`)"


def keep_jobs_for(run: Run, release: str) -> None:
    """Until the run ends, a worker of the live release puts back any job that names a class of that one alone."""
    live = run.site.current()
    run.gates.lift()
    if not live or live == release or not Gate(run.site.release(live)).is_possible:
        return
    with run.tolerating("keep new jobs from the old workers"):
        old = Gate(run.site.release(live))
        old.order(next=run.site.release(release))
        run.gates.old, run.gates.opened_at = old, time.time()
        if run.is_going_back or run.config.workers.mode == "none" or not _ungated(run, run.observations[-1]):
            return
        if gate.adds_classes(run.site.release(live), run.site.release(release), run.trees.source(release)):
            _give_gate(run, run.context.census.look())
            if not old.is_installed:
                raise Failure("the live release's cached config cannot be rewritten and stay readable.")


def _ungated(run: Run, observation: Observation) -> list[Worker]:
    old = run.gates.old
    since = old.installed_at if old and old.is_installed else float("inf")
    workers = [worker for worker in observation.workers if worker.kind.restart == kinds.STAMP]
    return [worker for worker in workers if worker.release != run.previous or worker.process.started < since]


def _give_gate(run: Run, observation: Observation) -> list[Worker]:
    """Restart the workers that have no gate, on the release that they have. Each takes no further job."""
    old = run.gates.old
    if old and not old.is_installed:
        old.install(accounts.of_site(run.context, observation))
    if not (run.is_lowered or (old and old.is_installed)):
        return []  # They would come back as they are.
    # While it runs, so does the scheduler that started it.
    scheduled = [each for each in observation.workers if each.started_by == SCHEDULER and each.kind is kinds.QUEUE]
    workers = [*_ungated(run, observation), *scheduled]
    apps = list(dict.fromkeys(jobs.app_of(run.context, worker) for worker in workers))
    if workers:
        restart.Restart(run.context).stamp(apps, workers, restart.propose_stamp(apps))
    return workers


def pause_work(run: Run, seconds: float) -> None:
    """Let no job or scheduled task start, and wait for those that have. Raises when that takes longer."""
    if not run.previous:
        return
    run.gates.pause_old(time.time() + seconds + run.config.migrate.lock_wait + run.config.ssh.timeout)
    observation = run.context.census.look()
    # Without a gate, only maintenance mode keeps a restarted worker from its next job.
    can_restart = (run.gates.old or run.is_lowered) and run.config.workers.mode != "none"
    leaving, departure = _give_gate(run, observation) if can_restart else [], restart.Restart(run.context)

    def have_left() -> bool:
        leaving[:] = [worker for worker in leaving if not procfs.has_ended(worker.process)]
        if leaving:
            departure.press(leaving, run.context.census.look())
            time.sleep(0.05)
        return not leaving

    if not old_work_ends(run, seconds, have_left):
        feeds = [
            (app, jobs.feed_of(app, each)) for each in observation.workers for app in [jobs.app_of(run.context, each)]
        ]
        held = next(filter(None, (jobs.reserved(*feed) for feed in feeds if feed[1].queues)), None)
        what = f"A worker is still {jobs.describe(held)}" if held else "A job or a scheduled task is still running"
        raise Failure(
            f"{what} after {seconds:g} s, and the migration could break it.", "Wait, or raise `workers.drain_timeout`."
        )


def pause_seconds(run: Run) -> float:
    seconds = drain_seconds(run.context, run.observations[-1].workers)
    return seconds if run.config.workers.drain_timeout else min(seconds, _LONGEST_PAUSE)


def old_work_ends(run: Run, seconds: float, have_left: Callable[[], bool] = lambda: True) -> bool:
    old = run.gates.old
    if old and run.previous and old.has_work() and any("schedule:run" in each.argv for each in procfs.scan().values()):
        with suppress(Failure):  # Sub-minute tasks keep it running for the whole minute. Laravel 10.15 and later.
            run.context.app(run.previous).artisan("schedule:interrupt")
    return run.until(lambda: have_left() and not (old and old.has_work()), time.time() + seconds)


def switch(run: Run) -> None:
    """With traffic held, if a migration breaks both releases."""
    migrations, release = migrate.at(run, HELD), run.record.id
    if HELD not in run.migrates:
        return go_live.switch(run, release)
    run.journal("hold")
    # A hook may take minutes, and nobody should wait for it.
    with run.hooks_around("migrate", "switch"), migrate.prepared(run, migrations) as batch:
        _get_ready(run, batch)
        with _held(run) as deadline:
            go_live.move(run, release)
            following = threading.Thread(target=_follow, args=(run,), daemon=True)
            following.start()
            # Its request queues behind those that the web server gave to the old release.
            new, has_waited = run.gates.new, time.time() + 0.5
            run.until(
                lambda: not following.is_alive() or bool(new and new.has_requests() and time.time() > has_waited),
                deadline,
            )
            old_requests.await_or_note(run, (run.switched_at + deadline) / 2)
            run.meet("drained")
            migrate.migrate(run, HELD, batch)
        following.join()
    go_live.follow(run, release, run.previous)


def _get_ready(run: Run, batch: Batch | None) -> None:
    """While the site still serves. A failure here has changed nothing."""
    with run.context.step("hold") as step:
        if batch:
            batch.back_up()
            batch.runner.await_boot()
        new = Gate(run.site.release(run.record.id))
        if new.is_possible and not new.is_installed:
            new.install(accounts.of_site(run.context, run.observations[-1]))
        run.gates.new = new if new.is_installed else None
        why_not = obstacle(run.is_octane, new.is_installed)
        if why_not:
            run.context.note(f"Requests cannot be held, because {why_not}. Some may fail until the migration has run.")
        go_live.get_ready(run, run.record.id)
        if old_requests.show_at_gate(run):
            run.until(bool, run.gates.opened_at + run.config.migrate.grace)
        run.meet("backed up")
        pause_work(run, pause_seconds(run))
        run.meet("paused")
        if batch:
            batch.require_free_tables()
        why_not = _why_work_goes_on(run)
        if why_not:
            run.context.note(f"Jobs cannot be paused, because {why_not}. Some may fail. --maintenance pauses them.")
        step.summary = "jobs and scheduled tasks go on" if why_not else "no job or scheduled task is running"
    run.journal("switch")
    go_live.commit(run)


def _why_work_goes_on(run: Run) -> str:
    if run.is_lowered or not run.previous:
        return ""
    if not run.gates.old:
        return "the live release has no cached config"
    if not run.gates.old.is_installed:
        return "we cannot rewrite the live release's cached config and keep it readable for its accounts"
    if run.config.workers.mode == "none" and _ungated(run, run.context.census.look()):
        return 'their workers began before this release could pause them, and `workers.mode` is "none"'
    return ""


@contextmanager
def _held(run: Run) -> Iterator[float]:
    seconds, began = run.config.migrate.hold, time.time()
    run.gates.hold(began + seconds)
    try:
        yield began + seconds
    finally:
        run.gates.let_go()
        if run.gates.let_go_at - began > seconds > 0:
            run.context.note(
                f"Traffic was let go after `migrate.hold` ({seconds:g} s), before the migration had ended, so requests "
                "and jobs may have failed. Use --maintenance for a long one."
            )


def _follow(run: Run) -> None:
    with suppress(Failure):  # It is done again once traffic flows, and then it counts.
        if run.web:
            follow_switch(run.web, run.previous)
