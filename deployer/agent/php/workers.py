"""What workers.php knows and does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from .edge import Php, question


@dataclass
class FailedJob:
    id: str
    name: str
    exception: str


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


@question("workers", timeout=20)
def newest_failed(php: Php, most: int, after: int = 0, since: float = 0) -> list[FailedJob]: ...


@question("workers", timeout=10)
def try_write(php: Php, connection: str, queues: Sequence[str]) -> None: ...
