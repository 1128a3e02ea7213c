"""Restarting the workers without a deploy."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Request
from .releasing import RunResult


@dataclass
class Restart(Request[RunResult]):
    pool: str | None
    force: bool
    lock_wait: float
    is_joint = True
