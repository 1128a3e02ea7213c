"""What was seen of Laravel's scheduler on one host. Times are in seconds."""

from __future__ import annotations

from dataclasses import dataclass, field

EVERY_MINUTE = "* * * * *"


@dataclass(frozen=True)
class Run:
    age: float
    minute: int  # Since 1970.
    release: str


@dataclass(frozen=True)
class Starter:
    """Something that is set up to run the scheduler."""

    kind: str  # "cron", "timer" or "schedule:work".
    name: str  # Its file, or else its process.
    user: str = ""
    times: str = EVERY_MINUTE  # As cron writes them. Empty when they are not known.
    pinned_to: str = ""
    flaw: str = ""  # Why it starts nothing.
    fix: str = ""
    kills_background: bool = False
    age: float | None = None  # Since it was last changed.


@dataclass(frozen=True)
class Task:
    key: str
    summary: str
    expression: str = EVERY_MINUTE
    command: str = ""  # Artisan's. Empty for a closure, a job or a shell command.
    is_defined: bool = True
    runs_here: bool = True  # In this environment.
    on_one_server: bool = False
    in_background: bool = False
    lock_owner: str = ""  # Of withoutOverlapping(). Empty when the lock is free.
    lock_minutes: int = 1440
    clock_change: str = ""
    error: str = ""  # Why its times are not valid.


@dataclass(frozen=True)
class Schedule:
    tasks: list[Task] = field(default_factory=list)
    lock_driver: str = "redis"
    has_own_store: bool = False  # Its locks are not in the default cache.
    is_paused: bool = False
    error: str = ""  # Why nothing else is known.


@dataclass(frozen=True)
class TaskFailure:
    """How a task's latest run ended."""

    key: str
    age: float
    code: int


@dataclass(frozen=True)
class Scheduler:
    runs: list[Run] = field(default_factory=list)  # The newest first.
    failures: list[TaskFailure] = field(default_factory=list)
    recorded_for: float | None = None  # How long a run would have been recorded. None if the live release does not.
    starters: list[Starter] = field(default_factory=list)
    sees_all_crontabs: bool = False
    schedule: Schedule = field(default_factory=Schedule)
    orphaned_locks: list[str] = field(default_factory=list)  # Keys of locked tasks that no process here runs.

    @property
    def is_running(self) -> bool:
        """Whether something runs it each minute. One run may have been typed by hand."""
        return len({run.minute for run in self.runs if run.age < 200}) > 1 and self.runs[0].age < 90
