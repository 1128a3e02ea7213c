"""Putting a release in charge of the web tier. A deploy and a rollback do it the same way."""

from __future__ import annotations

import time
from contextlib import suppress

from ..failure import Failure
from ..run import Run
from ..web import assets
from ..web.follow import follow_switch
from ..web.health import Web
from ..workers import report


def prepare(run: Run, release: str) -> None:
    run.web = Web(run.context, release) if run.context.serves_web else None
    if run.web and not run.is_going_back and run.action != "rollback":
        run.web.require_listener()


def switch(run: Run, release: str) -> None:
    if not run.is_going_back:
        run.fleet.wait("proven", run.earlier_waves)
        run.app_log = report.AppLog(f"{run.site.release(release)}/storage")
        with suppress(Failure):
            run.last_failed_job = run.context.app(release).ask("php/workers:last_failed")
    before = run.site.current()
    with run.step("switch") as step:
        if not run.is_going_back:
            # A silent network drop shows only when we ask.
            if not run.earlier_waves:
                run.meet("ready to switch")
            run.fleet.ask_client("present")
            run.fleet.commit()
        run.state.even_when_full(lambda: run.site.switch(release))
        run.switched_at = time.time()
        run.were_live.update(filter(None, [before, release]))
        run.history.switches.append((run.switched_at, release))
        with run.tolerating("record the switch"):
            run.save_history()
        step.summary = f"current -> {release}"
    if not (run.web and run.web.release == release):
        prepare(run, release)
    if before and (run.is_going_back or run.action == "rollback"):
        with run.tolerating("keep the newer assets reachable"):
            assets.carry(run.site, run.trees, [before], release, run.config.build.assets)
    if run.web:
        with run.tolerating("make PHP follow the switch", run.is_going_back):
            follow_switch(run.web, before)


def check_health(run: Run) -> None:
    run.health = None
    if not run.web:
        return
    with run.step("health") as step:
        try:
            # Octane still runs the old release, which may be the very thing that is being rolled back.
            run.health = None if run.is_octane else run.web.check(is_octane=False)
        except Failure as failure:
            failure.detail = failure.detail or run.app_log.errors()
            raise
        step.summary = str(run.health or "left until Octane has restarted")
        # Another tool's release has no beacon, and the release that we left is seen to answer no longer.
        is_ours = any(record.id == run.web.release and record.ours for record in run.history.records)
        if run.health and not run.health.release and is_ours and not run.is_octane:
            fix = "Build the config cache (`build.caches`), and give `invoke down` a --secret beside --render."
            run.doubts.append(Failure(f"{run.health.url} answers, but does not show from which release.", fix))
