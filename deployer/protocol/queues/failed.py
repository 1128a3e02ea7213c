"""The failed jobs."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..calls import Request
from .snapshot import FailedJob, Store


@dataclass(frozen=True)
class Filter:
    queue: str | None = None
    job: str | None = None
    error: str | None = None
    release: str | None = None


@dataclass(frozen=True)
class FailedGroup(FailedJob):
    """Its newest member stands for it."""

    count: int


@dataclass(frozen=True)
class FailedDetails(FailedJob):
    """Its exception has the trace."""

    attempts: int | None
    max_tries: int | None
    backoff: str | None
    retry_until: int | None


@dataclass
class JobError:
    id: str
    error: str


@dataclass
class Changes:
    horizon_error: str | None  # Why these jobs may still be on its dashboard.
    errors: list[JobError] = field(default_factory=list)
    deleted: int = 0


@dataclass
class FindFailedStore(Request[Store]):
    asks_live_app = True


@dataclass
class ListFailed(Request["list[FailedJob]"]):
    filter: Filter
    limit: int


@dataclass
class GroupFailed(Request["list[FailedGroup]"]):
    filter: Filter


@dataclass
class ListFailedIds(Request["list[str]"]):
    filter: Filter


@dataclass
class FindFailedIds(Request["list[str]"]):
    ids: list[str]


@dataclass
class ShowFailed(Request[FailedDetails]):
    id: str


@dataclass
class RetryFailed(Request[Changes]):
    ids: list[str]


@dataclass
class ForgetFailed(Request[Changes]):
    ids: list[str]


@dataclass
class CountFailed(Request[int]):
    hours: float | None  # Those older than this, or all.


@dataclass
class DeleteFailed(Request[Changes]):
    hours: float | None
