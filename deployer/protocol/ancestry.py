"""Whether the commit to deploy has all that is live. The client has the repository, and a host knows what is live."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Request
from .failure import Problem

ABBREVIATED = 12


@dataclass
class Ancestors:
    """The client posts it as "ancestors". The live commit is nearly always among them, which spares a round trip."""

    newest: list[str]  # Abbreviated.
    unknown: str = ""  # Why nothing can be said of any other commit.


@dataclass
class FindRemoved(Request["Removed"]):
    """To the client."""

    live: str
    subject: str


@dataclass
class Removed:
    refusal: Problem | None = None
    unknown: str = ""


def unchecked(live: str, why: str) -> str:
    return f"Cannot tell whether this contains the live commit, {live[:8]}: {why}."
