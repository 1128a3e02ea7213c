"""The files that the app wrote into a release. These are only their places in the sequence so far."""

from __future__ import annotations

from ..context import Context
from ..run import Run
from ..site.history import History


def carry_back(run: Run, release: str) -> None:
    """Before `current` returns to that release."""


def foretell(context: Context, history: History, discards_edits: bool) -> None:
    """For `plan`: raise what a deploy would."""
