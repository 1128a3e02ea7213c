"""What `watch` asks of a host at each look."""

from __future__ import annotations

from dataclasses import dataclass

from ..calls import Request
from .snapshot import Host


@dataclass
class WorkerSample:
    pid: int
    memory: int
    jobs: dict[str, str] | None  # The names of those reserved on its queues, by id. None if they cannot be read.


@dataclass
class Sample:
    at: float
    workers: list[WorkerSample]


@dataclass
class Activity:
    host: Host
    samples: list[Sample]  # Since the last look.
    exits: list[tuple[int, str, int]]  # All that the managers know of: a pid, its pool and its code.


@dataclass
class ReadActivity(Request[Activity]):
    pass
