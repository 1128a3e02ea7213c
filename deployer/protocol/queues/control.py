"""Pinging, pausing, and releasing a lock."""

from __future__ import annotations

from dataclasses import dataclass

from ..calls import Request


@dataclass(frozen=True, order=True)
class QueueName:
    connection: str
    queue: str

    def __str__(self) -> str:
        return f"{self.connection}:{self.queue}"


@dataclass
class PingResult:
    queue: QueueName
    hostname: str  # The sender's, as is the live release.
    live: str
    waited: float
    ran_by: tuple[str, str, int] | None  # A hostname, a release and a pid.
    excuse: str  # Why healthy workers might not have taken it.
    error: str  # What it failed with.


@dataclass
class SendPing(Request[PingResult]):
    connection: str | None
    queue: str | None
    seconds: float


@dataclass
class PauseOptions:
    laravel: str
    can_pause: bool
    default: str
    connections: list[str]
    queues: list[QueueName]  # Those that its workers read.
    idle_queues: list[QueueName]  # Those that its stopped workers would.
    has_horizon: bool
    is_horizon_paused: bool
    has_plain_workers: bool


@dataclass
class ReadPauseOptions(Request[PauseOptions]):
    pass


@dataclass
class PauseQueues(Request["list[bool]"]):
    """Answers whether each is paused now."""

    queues: list[QueueName]
    paused: bool
    everything: bool


@dataclass
class PauseHorizon(Request[None]):
    paused: bool


@dataclass
class ReleaseLock(Request[bool]):
    """Answers whether it was held."""

    key: str
