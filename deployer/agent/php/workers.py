"""What workers.php knows and does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from .edge import Php, question


@dataclass
class FailedJob:
    name: str
    error: str


@dataclass
class RunningJob:
    id: str
    name: str
    seconds: float
    timeout: float  # Its own, or 0.


@question("workers")
def may_stamp(php: Php) -> bool: ...


@question("workers")
def stamp(php: Php) -> int | None: ...


@question("workers")
def restart(php: Php, second: int) -> bool: ...


@question("workers", timeout=10)
def reserved(php: Php, connection: str, queues: Sequence[str]) -> dict[str, str] | None: ...


@question("workers", timeout=10)
def running(php: Php, connection: str, queues: Sequence[str]) -> list[RunningJob] | None: ...


@question("workers")
def unblock(php: Php, connection: str, queues: Sequence[str]) -> None: ...


@question("workers")
def last_failed(php: Php) -> int: ...


@question("workers")
def failed_since(php: Php, id: int, time: float) -> list[FailedJob]: ...
