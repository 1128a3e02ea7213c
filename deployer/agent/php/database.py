"""What database.php knows. An empty `connection` is the default one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from .edge import Php, question


@dataclass
class Database:
    name: str = ""  # The connection's.
    prefix: str = ""
    # For each column, whether an insert must name it.
    tables: dict[str, dict[str, bool]] = field(default_factory=dict)
    is_strict: bool = True
    change_keeps_modifiers: bool = False  # As with Doctrine, before Laravel 11.


@dataclass
class Source:
    """What a dump needs."""

    driver: str
    database: str
    tables: list[list[str]] | None  # Schema and name. None for a driver that we cannot ask.
    host: str
    port: str
    unix_socket: str
    username: str
    password: str = field(repr=False)
    sslmode: str
    sslrootcert: str
    sslcert: str
    sslkey: str
    may_create: bool = False  # A database.
    prelude: list[str] = field(default_factory=list)


@question("database")
def describe(php: Php, connection: str) -> Database: ...


@question("database")
def source(php: Php, connection: str, tables: Sequence[str] | None) -> Source: ...


@question("database")
def locked(php: Php, connection: str, tables: Sequence[str]) -> str | None: ...


@question("database")
def without_transactions(php: Php, connection: str) -> list[str]: ...
