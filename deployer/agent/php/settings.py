"""What settings.php knows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from .edge import Php, question


@dataclass
class Connection:
    place: dict[str, str] = field(default_factory=dict)  # Where its jobs are kept.
    queue: str = "default"
    members: list[str] = field(default_factory=list)  # Of a failover connection.


@dataclass
class Queues:
    default: str
    connections: dict[str, Connection]

    def connection(self, name: str) -> Connection:
        return self.connections.get(name, Connection())


@dataclass
class Waiting:
    count: int
    ids: list[str]  # Of some.


@dataclass
class Places:
    disks: list[str]
    caches: list[str]


@question("settings")
def places(php: Php) -> Places: ...


@question("settings")
def queues(php: Php) -> Queues: ...


@question("settings")
def waiting(php: Php, connection: str, queues: Sequence[str], all: bool = False) -> dict[str, Waiting]: ...


@question("settings")
def take_config(php: Php, path: str) -> None: ...


@question("settings")
def encrypt(php: Php) -> str | None: ...


@question("settings")
def can_decrypt(php: Php, payload: str) -> bool: ...


@question("settings")
def is_migrated(php: Php) -> bool: ...


@question("settings")
def migrations_ran(php: Php) -> list[str]: ...


@question("settings")
def names(php: Php) -> list[str]: ...
