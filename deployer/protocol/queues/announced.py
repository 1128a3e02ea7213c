"""The findings that the team was last told of. The hosts keep them: a CI job starts afresh each time."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..calls import Request


@dataclass
class Announced:
    at: float = 0
    findings: list[str] = field(default_factory=list)


@dataclass
class ReadAnnounced(Request[Announced]):
    pass


@dataclass
class RecordAnnounced(Request[None]):
    announced: Announced
