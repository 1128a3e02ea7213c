"""The files that run a site's workers."""

from __future__ import annotations

from dataclasses import dataclass

from ..calls import Request
from .snapshot import Store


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
    mark: str  # The line by which a later run knows these files for its own.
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
class CheckUnits(Request[None]):
    plan: Plan


@dataclass
class InstallUnits(Request[Installed]):
    plan: Plan
