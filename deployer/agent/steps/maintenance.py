"""The maintenance mode of `deploy --maintenance`."""

from __future__ import annotations

import os
import time

from ..php import app as php
from ..processes.proof import drain_seconds
from ..run import Run
from . import hold, migrate


def begin(run: Run) -> None:
    """Stop the old code's requests and jobs, for a migration that it could not live with."""
    if not run.options.maintenance or run.is_first:
        return
    run.meet("ready to go down")
    app = run.context.app(run.record.id)
    with run.context.step("down") as step:
        if not php.down(app):
            run.is_lowered = True
            run.journal("down")
            # The secret lets the health check see the real pages.
            app.artisan("down", {"--secret": os.urandom(16).hex(), "--retry": 15})
        run.meet("down")
        lowered_at = time.monotonic()
        hold.pause_work(run, drain_seconds(run.context, run.observations[-1].workers))
        run.gates.pause_old(time.time() + run.config.migrate.timeout)
        time.sleep(max(0, lowered_at + run.config.migrate.grace - time.monotonic()))
        step.summary = "in maintenance mode, and no job is running"


def end(run: Run) -> None:
    """Old code stays down when its schema is gone."""
    live = run.site.current()
    if run.is_lowered and live and not migrate.crossed(run, live):
        with run.context.step("up") as step:
            run.context.app(live).artisan("up")
            run.is_lowered = False
            step.summary = "out of maintenance mode"
