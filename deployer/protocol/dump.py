"""`db-dump`. The dump comes through the link's pipe, compressed, as pieces that an empty one ends."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Request


@dataclass
class Dumped:
    driver: str
    database: str
    tables: int
    bytes: int
    sha256: str


@dataclass
class DumpDatabase(Request[Dumped]):
    connection: str  # Empty for the default one.
