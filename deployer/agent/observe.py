"""The read-only operations. They take no lock and write nothing."""

from __future__ import annotations

from contextlib import suppress

from .context import Context
from .failure import Failure
from .site import env_file, lock, lost_records, other_tools
from .site.history import History
from .site.state import State
from .web.health import Web, unshown
from .wire import Message
from .workers import kinds, report
from .workers.judge import DOUBT, FAIL
from .workers.proof import Watch, has_queue_workers


def note_unfinished_run(context: Context) -> None:
    state = State(context.site.state)
    journal = state.read("journal")
    if journal and lock.is_held(state):
        context.note(f"The site is locked by {lock.holder(state)}.")
    elif journal:
        context.note(f"{lock.interruption(journal)} Run `invoke deploy` or `invoke rollback` to put it right.")
    if env_file.is_unproven(context.site):
        context.note(env_file.UNPROVEN)
    for name in ("history", "beacon"):
        with suppress(PermissionError):
            state.read(name)
    for name in state.damaged:
        context.note(f"{state.damage(name)} The next deploy or rollback sets it aside.")


def verify(context: Context, wait: float) -> Message:
    note_unfinished_run(context)
    live, health = context.live(), None
    problems: list[Failure] = []
    doubts: list[Failure] = []
    context.app(live)
    watch = Watch(context, live, wait=wait) if context.config.workers.mode != "none" else None
    if watch:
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
                is_octane = any(worker.kind is kinds.OCTANE for worker in context.census.look().workers)
                health = Web(context, live).check(is_octane)
                step.summary = str(health)
                # Another tool's release has no beacon, and this check may write none.
                record = History(State(context.site.state)).find(live)
                if not health.release and not is_octane and record and record.ours:
                    doubts.append(unshown(health))
    except Failure as failure:
        problems.append(failure)
    if context.site.current() != live:
        problems.append(Failure(f"`current` moved to {context.site.current()} during the check.", "Verify again."))
    return {
        "outcome": "aborted" if problems else "unproven" if doubts else "deployed",
        "release": live,
        "current": context.site.current(),
        "health": health and health._asdict(),
        "workers": [report.as_message(row) for row in (watch.rows if watch else [])],
        "problems": [context.describe(problem) for problem in problems + doubts],
    }


def releases(context: Context) -> Message:
    note_unfinished_run(context)
    site, state = context.site, State(context.site.state)
    history = History(state)
    lost_records.restore(context, history)
    other_tools.adopt(site, history)
    on_disk = {*site.names(), site.current()}
    listed = [{**vars(record), "on_disk": record.id in on_disk} for record in history.records]
    return {"current": site.current(), "releases": listed[::-1], "freeze": lock.read_freeze(state)}
