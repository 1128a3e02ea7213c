"""What a task that changes nothing says of a run that is under way, or was cut off."""

from __future__ import annotations

from contextlib import suppress

from ..context import Context
from . import env_file, lock
from .state import State


def note(context: Context) -> None:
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
