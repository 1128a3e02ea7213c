"""Maintenance mode: for `deploy --maintenance`, and for `down` and `up`."""

from __future__ import annotations

import os
import time

from ..context import Context
from ..failure import Failure
from ..run import Run
from ..wire import Message
from ..workers.proof import drain_seconds
from . import hold, migrate


def begin(run: Run) -> None:
    """Stop the old code's requests and jobs, for a migration that it could not live with."""
    if not run.options.maintenance or run.is_first:
        return
    run.meet("ready to go down")
    app = run.context.app(run.record.id)
    with run.context.step("down") as step:
        if not app.ask("php/app:down"):
            run.is_lowered = True
            run.journal("down")
            # The secret lets the health check see the real pages.
            app.artisan("down", {"--secret": os.urandom(16).hex(), "--retry": 15})
        run.meet("down")
        lowered_at = time.monotonic()
        hold.pause_work(run, drain_seconds(run.context, run.sights[-1].workers))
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


def set_mode(context: Context, down: bool, parameters: Message) -> Message:
    app = context.app(context.live())
    if not down or parameters or not app.ask("php/app:down"):
        app.artisan("down" if down else "up", parameters)
    mode = app.ask("php/app:down")
    if bool(mode) != down:
        raise Failure(f"The site is still {'up' if down else 'down'}.", "Check that storage/framework is writable.")
    # Some versions of Laravel ignore a second `down`.
    if parameters and any(mode[name] != parameters.get(f"--{name}", mode[name]) for name in ("secret", "retry")):
        raise Failure("The site was down already, and keeps its earlier settings.", "Run `invoke up` first.")
    return {"down": down, "current": context.live()}
