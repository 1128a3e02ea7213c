"""What a server has, and what a deploy would do to it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from .calls import Request
from .failure import Problem
from .releasing import Commit, Options


@dataclass
class FoundWorker:
    pid: int
    kind: str
    release: str | None
    started_by: str


@dataclass
class Server:
    current: str | None
    tool: str | None  # The one that has deployed here.
    php: str | None
    has_env: bool
    workers: list[FoundWorker]
    problems: list[Problem]


@dataclass
class DescribeServer(Request[Server]):
    pass


@dataclass
class PlannedMigration:
    name: str
    kind: str
    reason: str
    when: str
    side: str
    breaks: str | None


@dataclass
class HostPlan:
    host: str
    seen: bool = False
    current: str | None = None
    commit: str | None = None
    commits: list[str] | None = None  # None when the client does not know the live commit.
    dropped_commits: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    bytes: int = 0
    migrations: list[PlannedMigration] | None = None  # None when the database could not be asked.
    workers: list[FoundWorker] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cannot_hold: str = ""  # Why requests could not wait for a migration that breaks both releases.


@dataclass
class MakePlan(Request[HostPlan]):
    options: Options
    is_joint = asks_live_app = True


@dataclass
class Offer:
    """The client posts it as "source"."""

    commit: Commit
    migrations: dict[str, str | None]  # By path. The texts of the newest come unasked.
    needs_composer: bool
    has_composer: bool


@dataclass
class ReadSource(Request["dict[str, str]"]):
    """To the client."""

    paths: list[str]


@dataclass
class RollbackPlan:
    current: str | None
    target: str | None = None
    commit: str | None = None
    subject: str = ""
    migrations: list[str] = field(default_factory=list)  # Those that ran after the target, and would stay.
    problems: list[Problem] = field(default_factory=list)


@dataclass
class PlanRollback(Request[RollbackPlan]):
    options: Options
    is_joint = True


@dataclass
class Plan:
    commit: str | None
    subject: str
    build: list[str]
    hooks: list[str]
    hosts: list[HostPlan]
    problems: list[Problem]
    notes: list[str]

    @property
    def obstacles(self) -> list[tuple[str, Problem]]:
        return [("", each) for each in self.problems] + [(on.host, each) for on in self.hosts for each in on.problems]

    @property
    def ok(self) -> bool:
        return not self.obstacles

    def as_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}
