"""What watch.php knows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from .edge import Php, question


@dataclass
class FailedJob:
    id: str
    name: str
    exception: str


@question("watch", timeout=10)
def try_write(php: Php, connection: str, queues: Sequence[str]) -> None: ...


@question("watch", timeout=20)
def newest_failed(php: Php, most: int, after: int = 0, since: float = 0) -> list[FailedJob]: ...
