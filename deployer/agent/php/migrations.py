"""What migrations.php knows."""

from __future__ import annotations

from dataclasses import dataclass

from .edge import Php, question


@dataclass
class Pending:
    name: str
    path: str
    is_skipped: bool


@dataclass
class Status:
    pending: list[Pending]
    ran: list[str]
    directories: list[str]
    dump: str  # Where a squashed schema would be, less its ending.
    table: str


@question("migrations")
def status(php: Php) -> Status: ...
