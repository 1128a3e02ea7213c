"""The files that run a site's workers."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..calls import Request
from .schedule import Scheduler
from .snapshot import Store


def mark_of(root: str) -> str:
    """The line by which a later run knows the files for its own."""
    return f"# Written by `invoke units` for {root} (version 1). It replaces any edit."


@dataclass(frozen=True)
class SchedulerFacts:
    scheduler: Scheduler
    own_kind: str = ""  # "cron" or "timer", if an earlier run wrote one here.
    cron_runs: bool = False


@dataclass(frozen=True)
class UnitFacts:
    root: str
    user: str  # The workers'.
    account: str  # The one that deploys.
    php: str
    programs: dict[str, str]  # Paths, by name.
    in_use: list[str]  # The managers that run the site now.
    slot_files: list[str]
    has_systemd: bool
    supervisor_runs: bool
    supervisor_pattern: str  # Of the files that it includes. Empty without one.
    supervisor_logs: str
    default: str
    connections: dict[str, Store]
    horizon_timeout: float | None  # None without Horizon.


@dataclass(frozen=True)
class File:
    kind: str
    path: str
    content: str


@dataclass(frozen=True)
class Plan:
    manager: str
    mark: str
    names: list[str]  # As the manager calls the processes.
    files: list[File]


@dataclass
class Installed:
    changed: list[str]
    removed: list[str]


@dataclass
class ReadUnitFacts(Request[UnitFacts]):
    pass


@dataclass
class ReadScheduler(Request[SchedulerFacts]):
    as_root: bool  # For the closed crontabs. Without a BecomeRoot, only where sudo asks for no password.


@dataclass
class BecomeRoot(Request[bool]):
    password: str | None = field(default=None, repr=False)  # For sudo.


@dataclass
class CheckUnits(Request[None]):
    plan: Plan


@dataclass
class InstallUnits(Request[Installed]):
    plan: Plan
