"""What app.php knows of the booted app."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, Sequence

from .edge import Php, question


@dataclass
class QueueConnection:
    driver: str | None = None
    queue: str = "default"
    retry_after: float | None = None
    block_for: float | None = None
    members: list[str] = field(default_factory=list)  # Of a failover connection.


@dataclass
class Facts:
    laravel: str
    pcntl: bool
    url: str
    database: str
    sqlite: dict[str, str]  # Each SQLite connection's file.
    cache_driver: str
    queue: str
    queues: dict[str, QueueConnection]
    fast_termination: bool
    restartable: bool = True  # Workers look for the restart stamp.

    def connection(self, name: str) -> QueueConnection:
        return self.queues.get(name, QueueConnection())


@dataclass
class Maintenance:
    secret: str | None
    retry: int | None
    cookie: str | None  # It lets a visitor in.


@dataclass
class PageError:
    path: str
    error: str


@question("app")
def facts(php: Php) -> Facts: ...


@question("app")
def routed(php: Php, paths: Sequence[str]) -> list[str]: ...


@question("app")
def down(php: Php) -> Maintenance | None: ...


@question("app")
def trial(php: Php, database: bool, tables: bool, services: bool) -> None: ...


@question("app")
def broken_page(php: Php, urls: Sequence[str], cookie: str) -> PageError | None: ...


@question("app")
def artisan(php: Php, command: str, parameters: Mapping[str, object]) -> str: ...
