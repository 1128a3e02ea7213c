"""What `status`, `doctor` and `watch` read. None of these changes anything."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..calls import Request
from .snapshot import FailedCount, FailedJob, Host, QueueCounts


@dataclass
class ReadHost(Request[Host]):
    deep: bool  # Also the evidence that only `doctor` needs.


@dataclass
class ReadClock(Request[float]):
    pass


@dataclass
class ListRedisQueues(Request["list[str]"]):
    connection: str


@dataclass
class QueueReading:
    """Each job is an excerpt of its payload."""

    counts: QueueCounts
    error: str = ""  # Why nothing but its name is known.
    running: list[str] | None = None
    waiting: list[str] = field(default_factory=list)
    delayed: list[str] = field(default_factory=list)
    read_at: float | None = None  # By the host's clock, where only the payloads tell how long they have waited.


@dataclass
class ReadQueues(Request["list[QueueReading]"]):
    """A table also gives the queues that are not named."""

    connection: str
    names: list[str]
    sample: int


@dataclass
class ReadRedisQueues(ReadQueues):
    pass


@dataclass(frozen=True, order=True)
class QueueName:
    connection: str
    queue: str

    def __str__(self) -> str:
        return f"{self.connection}:{self.queue}"


@dataclass
class ReadPauses(Request["list[bool]"]):
    queues: list[QueueName]


@dataclass
class ReadLocks(Request["dict[str, str]"]):
    """The owners of the locks that do not expire soon, by key."""

    among: list[str] | None = None  # Spares Redis a search.


@dataclass
class FailedSummary:
    total: int
    newest: list[FailedCount]
    recent: list[FailedJob]


@dataclass
class SummariseFailed(Request[FailedSummary]):
    recent: int
