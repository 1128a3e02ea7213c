"""Freezing deploys on purpose."""

from __future__ import annotations

import os
import time

from ..context import Context
from ..wire import Message
from .lock import read_freeze
from .state import State


def set_freeze(context: Context, reason: str | None) -> Message:
    """No reason lifts it."""
    state = State(context.site.state)
    before = read_freeze(state)
    if reason is None:
        state.remove("freeze")
    else:
        os.makedirs(state.directory, exist_ok=True)
        state.write("freeze", {"by": context.by, "at": time.time(), "reason": reason})
    return {"before": before, "freeze": state.read("freeze")}
