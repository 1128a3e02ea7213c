"""The requests of the queue tasks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Dict

from .calls import Request

Message = Dict[str, Any]
JOURNAL_LINES = 1000


@dataclass
class CallByName(Request[Any]):
    name: str
    arguments: Message


def journal_command(unit: str, follow: bool, own: bool = False) -> list[str]:
    """The words never vary, so that sudoers can list them."""
    extent = ["-n", "0", "-f"] if follow else ["-n", str(JOURNAL_LINES)]
    return ["journalctl", "-q", "--no-pager", "-o", "json", *extent, "--user-unit" if own else "-u", unit]
