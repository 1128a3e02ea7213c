"""`verify --watch`: the same watch, after any tool's deploy. It reports, and turns nothing back."""

from __future__ import annotations

import os
import time
from contextlib import closing, suppress

from ...protocol.failure import Failure
from ..context import Context
from ..php import workers as php
from ..processes import report
from ..processes.judge import DOUBT, FAIL
from ..processes.proof import Watch
from ..site import accounts, lock
from ..site.history import History
from ..site.state import State
from .watcher import Watcher


def _before(context: Context, live: str) -> str | None:
    """The release that was live before this one: by our own record if we switched, or else the next newest."""
    site = context.site
    switched = [name for _, name in History(State(site.state)).switches]
    others = [name for name in site.names() if name != live]
    earlier = [name for name in switched if name in others] if switched[-1:] == [live] else []
    made = {name: os.path.getmtime(site.release(name)) for name in others}
    return earlier[-1] if earlier else max(others, key=made.__getitem__, default=None)


def watch(context: Context, live: str, seconds: float, problems: list[Failure], doubts: list[Failure]) -> None:
    workers = Watch(context, live, wait=context.config.workers.start_timeout)
    with context.step("watch") as step, closing(Watcher(context, live, _before(context, live))) as watcher:
        with suppress(Failure):
            watcher.last_failed_job = php.last_failed(context.app(live))
        # The trail belongs to a deploy that is under way.
        watcher.begin(None if lock.is_held(State(context.site.state)) else accounts.of_site(context, workers.first))
        workers.trail, workers.is_long = watcher.trail, True
        context.status(f"For {seconds:g} s")

        def goes_on() -> bool:
            is_wanted = not context.link.lost and context.site.current() == live and not watcher.blame()
            return is_wanted and (time.time() < watcher.began + seconds or watcher.is_unsure())

        outcome = workers.until_settled(goes_on=lambda: not workers.hopeless() and goes_on())
        found = [watcher.blame(is_final=True), watcher.excess("the watch began")]
        problems += filter(None, [*found, report.explain(workers.rows) if outcome == FAIL else None])
        doubts += filter(None, [watcher.suspicion(), watcher.uncounted(), watcher.blindness()])
        doubts += [report.explain(workers.rows)] if outcome == DOUBT else []
        for failure in filter(None, found):
            failure.fix = f"{failure.fix}\n{watcher.retry_advice()}".strip()
        watcher.note_the_rest("the watch began")
        step.summary, step.ok = watcher.summary(), not problems
