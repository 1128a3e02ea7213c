"""The settings that a release runs with. These are only their places in the sequence so far."""

from __future__ import annotations

from ..context import Context
from ..run import Run
from ..site.history import History


def require_accepted(run: Run) -> None:
    """After the build, and before any migration."""


def before_going_back(run: Run, release: str) -> None:
    """Before a failed deploy returns to that release."""


def foretell(context: Context, history: History, is_accepted: bool) -> None:
    """For `plan`: raise what a deploy would."""
