"""What deploy, rollback and verify return, and what `--json` prints."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Sequence

from .failure import Problem

Outcome = Literal["deployed", "aborted", "rolled_back", "unproven", "needs_attention"]
EXIT_CODES: dict[Outcome, int] = {"deployed": 0, "aborted": 1, "rolled_back": 2, "unproven": 3, "needs_attention": 4}


@dataclass(frozen=True)
class Worker:
    pid: int | None
    release: str | None
    cwd: str | None
    state: str
    evidence: str
    kind: str | None
    pool: str
    user: str | None


@dataclass(frozen=True)
class Health:
    url: str
    status: int
    release: str | None  # None when the answer did not show it.
    evidence: str

    def __str__(self) -> str:
        return f"{self.url} answered {self.status}; {self.evidence}"


@dataclass(frozen=True)
class Backup:
    tables: list[str]
    file: str
    load: str  # A command for that host, which loads it into a scratch database.


@dataclass(frozen=True)
class HostReport:
    host: str
    outcome: Outcome
    current: str | None = None
    health: Health | None = None
    workers: list[Worker] = field(default_factory=list)
    migrations: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seen: bool = True  # False when the host gave no report, so that `current` is not known.
    backups: list[Backup] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    action: str
    outcome: Outcome
    release: str | None
    hosts: list[HostReport]
    problems: list[Problem] = field(default_factory=list)  # Those of no single host.
    notes: list[str] = field(default_factory=list)
    commit: str | None = None
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return self.outcome == "deployed"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def fleet_outcome(outcomes: Sequence[Outcome], changes: bool) -> Outcome:
    found = set(outcomes)
    went_forward, stayed = found & {"deployed", "unproven"}, found & {"aborted", "rolled_back"}
    if "needs_attention" in found or (changes and went_forward and stayed):
        return "needs_attention"
    order: tuple[Outcome, ...] = ("rolled_back", "aborted", "unproven", "deployed")
    return next(outcome for outcome in order if outcome in found)
