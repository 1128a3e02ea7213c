"""Listing releases, freezing deploys, and maintenance mode."""

from __future__ import annotations

import os
import time

from ...protocol.failure import Failure
from ...protocol.site import (
    FreezeChange,
    ListedRelease,
    ListReleases,
    MaintenanceMode,
    Releases,
    SetFreeze,
    SetMaintenance,
)
from ..context import Context
from ..php import app as php
from ..site import lock, lost_records, other_tools, unfinished
from ..site.history import History
from ..site.state import State
from . import answers


@answers(ListReleases)
def releases(context: Context, _: ListReleases) -> Releases:
    unfinished.note(context)
    site, state = context.site, State(context.site.state)
    history = History(state)
    lost_records.restore(context, history)
    other_tools.adopt(site, history)
    on_disk = {*site.names(), site.current()}
    listed = [ListedRelease(**vars(record), on_disk=record.id in on_disk) for record in history.records]
    return Releases(site.current(), listed[::-1], lock.read_freeze(state))


@answers(SetFreeze)
def set_freeze(context: Context, request: SetFreeze) -> FreezeChange:
    state = State(context.site.state)
    before = lock.read_freeze(state)
    if request.reason is None:
        state.remove("freeze")
    else:
        os.makedirs(state.directory, exist_ok=True)
        state.write("freeze", {"by": context.by, "at": time.time(), "reason": request.reason})
    return FreezeChange(before, lock.read_freeze(state))


@answers(SetMaintenance)
def set_maintenance(context: Context, request: SetMaintenance) -> MaintenanceMode:
    app = context.app(context.live())
    given = {"--secret": request.secret, "--retry": request.retry, "--render": request.render}
    parameters = {flag: value for flag, value in given.items() if value}
    if not request.down or parameters or not php.down(app):
        app.artisan("down" if request.down else "up", parameters)
    mode = php.down(app)
    if bool(mode) != request.down:
        raise Failure(f"The site is still {'down' if mode else 'up'}.", "Check that storage/framework is writable.")
    # Some versions of Laravel ignore a second `down`.
    if mode and (mode.secret, mode.retry) != (request.secret or mode.secret, request.retry or mode.retry):
        raise Failure("The site was down already, and keeps its earlier settings.", "Run `invoke up` first.")
    return MaintenanceMode(request.down, context.live())
