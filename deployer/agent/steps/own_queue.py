"""Keeping two stages off one Redis queue, where each would run the other's jobs.

A deploy notes its stage beside the queue, so that no stage needs a login to another's servers.
"""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ...protocol.failure import Failure
from ..app import App
from ..context import Context
from ..php import claims as php
from ..php import settings

if TYPE_CHECKING:
    from ..run import Run


def require(run: Run, is_accepted: bool, flag: str = "--accept-settings") -> None:
    """Once a stage has been let in, it is only told."""
    context, found = run.context, {}
    with run.tolerating("see which sites use the queue"):
        found = _claims(context.app(run.record.id)) if context.stages.others else {}
    rivals = " and ".join(_describe(site, found[site]) for site in context.stages.others if site in found)
    message = f"This site's Redis queue is also that of {rivals}, so each would run the other's jobs."
    if rivals and not is_accepted and found.keys().isdisjoint(context.stages.own):
        fix = "Give this site a REDIS_PREFIX of its own in .env, or another REDIS_DB."
        raise Failure(message, f"{fix} If they are meant to share it, add {flag}.")
    if rivals:
        context.note(message)


def claim(run: Run) -> None:
    context, new = run.context, run.context.app(run.record.id)
    with suppress(Failure):  # The old Redis may be gone, and its note with it.
        old = context.app(run.previous) if run.previous else None
        if old and _uses_redis(old) and _place(old) != _place(new):
            php.withdraw(old, context.stages.own)
    with run.tolerating("note this site beside its queue"):
        if _uses_redis(new):
            details = {"version": 1, "host": context.host.ssh.rpartition("@")[2], "at": int(time.time())}
            php.claim(new, context.stages.own[0], json.dumps(details))


def other_sites(context: Context, app: App) -> list[str]:
    """Also those of another deploy.toml. At our own path, an unknown name is ours from before it was changed."""
    return [
        _describe(site, details)
        for site, details in _claims(app).items()
        if site in context.stages.others or site.rpartition("\n")[2] != context.config.path
    ]


def _claims(app: App) -> dict[str, str]:
    return php.claims(app) if _uses_redis(app) else {}


def _uses_redis(app: App) -> bool:
    return app.facts.connection(app.facts.queue).driver == "redis"


def _place(app: App) -> settings.Connection:
    queues = settings.queues(app)
    return queues.connection(queues.default)


def _describe(site: str, details: str) -> str:
    stage, _, path = site.rpartition("\n")
    with suppress(ValueError, LookupError, TypeError):
        known = json.loads(details)
        path += f" on {known['host']}, deployed {time.strftime('%Y-%m-%d', time.gmtime(known['at']))}"
    return f"the stage {stage} ({path})" if stage else f"the site {path}"
