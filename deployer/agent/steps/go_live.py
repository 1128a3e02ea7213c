"""Putting a release in charge of the web tier. A deploy and a rollback do it the same way."""

from __future__ import annotations

import time
from contextlib import suppress

from ...protocol.failure import Failure
from .. import flush
from ..background import Background
from ..php import workers as php
from ..processes import report
from ..run import Run
from ..web import assets
from ..web.follow import Unreached, follow_switch, resolves_afresh
from ..web.health import NoBetterBefore, Web, unshown
from ..web.http import Silent
from . import files, rehearse, servers


def prepare(run: Run, release: str) -> None:
    was_busy = bool(run.web and run.web.was_busy)
    run.web = Web(run.context, release, was_busy) if run.context.serves_web else None


def try_health_url(run: Run) -> None:
    """Ask the live site, so that a URL that cannot pass stops a deploy before it migrates."""
    if run.web and not servers.is_octane_down(run.site, run.observations[-1]):
        has_pool = any(process.argv[0].startswith("php-fpm: pool") for process in run.observations[-1].table.values())
        run.web.require_passable(run.is_octane, has_pool)


def flush_release(run: Run) -> None:
    flush.file_systems(run.site.release(run.record.id), run.site.state)


def switch(run: Run, release: str) -> None:
    get_ready(run, release)
    before = run.site.current()
    is_resolved_afresh = bool(run.web and (run.is_rollback or run.is_going_back) and resolves_afresh(run.web, release))
    run.fleet.check()
    run.journal("switch")
    with run.hooks_around("switch"):
        commit(run)
        move(run, release)
    follow(run, release, before, is_resolved_afresh)


def commit(run: Run) -> None:
    """After this, no interruption stops the switch."""
    rehearse.after_hooks(run)
    if run.config.hooks and not (run.is_rollback or run.is_going_back):  # They may have added to it.
        flush_release(run)
    if not run.is_going_back:
        run.fleet.commit(run.wave, is_routine=not (run.config.hooks or run.pending))


def move(run: Run, release: str) -> None:
    before = run.site.current()
    with run.context.step("switch") as step, servers.switching(run, release):
        _move_link(run, release)
        run.were_live.update(filter(None, [before, release]))
        step.summary = f"current -> {release}"


def follow(run: Run, release: str, before: str | None, is_resolved_afresh: bool = False) -> None:
    files.catch_up(run)
    if not (run.web and run.web.release == release):
        prepare(run, release)
    if before and run.is_returning:
        with run.tolerating("keep the newer assets reachable"):
            assets.carry(run.site, run.trees, [before], release, run.config.build.assets)
    servers.move_octane(run, release)
    if run.web:
        run.web.is_resolved_afresh = is_resolved_afresh
        try:
            follow_switch(run.web, before)
        except (Unreached, Silent) as failure:  # The health check tells whether the release is to blame.
            run.doubts.append(failure)


def get_ready(run: Run, release: str) -> None:
    if not run.is_going_back:
        _await_turn(run, release)
    if run.is_rollback:
        prepare(run, release)


def _await_turn(run: Run, release: str) -> None:
    run.fleet.wait("proven", run.earlier_waves)
    run.peers = run.wave
    run.app_log = report.AppLog(f"{run.site.release(release)}/storage")
    with suppress(Failure):
        run.last_failed_job = php.last_failed(run.context.app(release))
    for name in filter(None, [release, run.previous]):
        run.context.app(name).tell("workers", "warm", {})


def _move_link(run: Run, release: str) -> None:
    run.state.may_use_reserve = True
    run.state.even_when_full(lambda: run.site.switch(release))
    run.switched_at = time.time()
    if run.gates.old:
        with run.tolerating("tell the old release"):
            run.gates.old.order(is_replaced=True)
    if run.is_rollback:  # Whatever happens to another host, this one has nothing better to go to.
        run.fleet.retreat()
    run.history.switches.append((run.switched_at, release))
    flush.names_in(run.site.root, run.context.note)
    with run.tolerating("record the switch"):
        run.save_history()


def check_health(run: Run, is_restarted: bool = False) -> None:
    if not run.web:
        return
    with run.step("health") as step:
        try:
            run.health = run.web.check(run.is_octane)
        except NoBetterBefore as failure:
            step.summary = "no answer"
            run.doubts.append(failure)
            return
        except Failure as failure:
            failure.detail = failure.detail or run.app_log.errors()
            raise
        step.summary = str(run.health)
        if not is_restarted and run.web.is_unshown(run.health, run.is_octane):
            run.doubts.append(unshown(run.health, run.is_octane))
        if not is_restarted:
            run.errands.append(Background(lambda: servers.evict_other_releases(run)))
