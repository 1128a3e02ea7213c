"""What the scripts here know. `host` goes into the id of a store that lies on the host's own disk."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from ....protocol.queues.schedule import Schedule
from ....protocol.queues.snapshot import App, Failures, QueueCounts, Store
from ..edge import Php, question


@dataclass
class Reading:
    """Of one queue. Each job is an excerpt of its payload."""

    counts: QueueCounts
    error: str = ""  # Why nothing but its name is known.
    running: list[str] | None = None
    waiting: list[str] = field(default_factory=list)
    delayed: list[str] = field(default_factory=list)
    read_at: float | None = None  # By the host's clock, where only the payloads tell how long they have waited.


@question("queues/redis")
def names(php: Php, connection: str) -> list[str]: ...


@question("queues/redis")
def redis_queues(php: Php, connection: str, names: Sequence[str], sample: int) -> list[Reading]: ...


@question("queues/counts")
def queues(php: Php, connection: str, names: Sequence[str], sample: int) -> list[Reading]: ...


@question("queues/control")
def is_paused(php: Php, connection: str, queue: str) -> bool: ...


@question("queues/control")
def locks(php: Php, among: Sequence[str] | None) -> dict[str, str]: ...


@question("queues/failed")
def summary(php: Php, host: str, store: str, recent: int) -> Failures: ...


@question("queues/schedule")
def schedule(php: Php) -> Schedule: ...


@question("queues/stores")
def describe(php: Php, host: str) -> App: ...


@question("queues/stores")
def failed(php: Php, host: str) -> Store: ...


@question("queues/stores")
def may_pause(php: Php) -> bool: ...


@question("queues/stores")
def horizon_timeout(php: Php) -> float | None: ...


@question("queues/stores")
def logs(php: Php) -> list[str]: ...


@question("queues/stores")
def time_zone(php: Php) -> str: ...
