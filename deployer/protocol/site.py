"""The requests about a site's releases, freeze and maintenance mode."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Request


@dataclass
class Freeze:
    by: str
    at: float
    reason: str


@dataclass
class FreezeChange:
    before: Freeze | None
    freeze: Freeze | None


@dataclass
class SetFreeze(Request[FreezeChange]):
    reason: str | None  # None lifts it.
    is_change = True


@dataclass
class ListedRelease:
    """A record of the history."""

    id: str
    status: str
    commit: str | None
    author: str
    subject: str
    committed_at: float | None
    by: str
    created_at: float
    rolled_back: bool
    ours: bool
    migrations: dict[str, str | None]
    copy_of: str | None
    on_disk: bool


@dataclass
class Releases:
    current: str | None
    releases: list[ListedRelease]  # The newest first.
    freeze: Freeze | None


@dataclass
class ListReleases(Request[Releases]):
    pass


@dataclass
class MaintenanceMode:
    down: bool
    current: str


@dataclass
class SetMaintenance(Request[MaintenanceMode]):
    down: bool
    secret: str | None = None
    retry: int | None = None
    render: str | None = None
    is_change = True
