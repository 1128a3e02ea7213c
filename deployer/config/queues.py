"""The tables of deploy.toml for the queue tasks."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from deployer.config.section import Seconds, Section

FindingId = Literal[
    "host-unreachable",
    "app-broken",
    "store-unreadable",
    "no-workers",
    "worker-down",
    "stale-worker",
    "queue-unserved",
    "sync-driver",
    "stale-config",
    "cache-unshared",
    "queue-paused",
    "maintenance-mode",
    "backlog",
    "overdue-jobs",
    "lost-jobs",
    "timeout-order",
    "stop-timeout",
    "memory-order",
    "oom-kill",
    "no-respawn",
    "unsupervised",
    "start-limit",
    "pinned-release",
    "unreadable-worker",
    "cannot-signal",
    "no-recycle",
    "no-pcntl",
    "listen-in-production",
    "root-worker",
    "unwritable-storage",
    "stuck-lock",
    "failed-jobs",
    "missing-table",
    "restart-rate",
    "clock-drift",
    "memory-leak",
    "jobs-slowing",
]
# These end up in unit files and in sudoers, where anything else would need escaping.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,49}$")]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_{][A-Za-z0-9_.:{}-]{0,199}$")]


class Doctor(Section):
    ignore: list[FindingId] = Field(default=[], description="The findings to leave out, by id.")
    max_waiting: int = Field(default=1000, ge=0, description="More waiting jobs than this in one queue is a backlog.")
    max_wait: Seconds = Field(default=300, description="A job that has waited longer than this is a backlog.")
    max_overdue: Seconds = Field(default=60, description="Seconds that a due or expired job may stay where it is.")
    failed_window: Seconds = Field(default=3600, description="Seconds for which a failed job counts as recent.")
    max_failures_per_minute: float = Field(default=1, ge=0, description="The failure rate that `watch` allows.")


class Pool(Section):
    name: Name = Field(default="worker", description="Part of the program's or the unit's name.")
    connection: Word | None = Field(default=None, description="The queue connection. Default: the app's own.")
    queues: list[Word] = Field(default=[], description="In order of priority. Default: the connection's own.")
    processes: int = Field(default=2, ge=1, le=200, description="Workers on each worker host.")
    timeout: int | None = Field(
        default=None, ge=1, description="Seconds for one job. Default: 60, or less if `retry_after` requires it."
    )
    tries: int = Field(default=1, ge=0, description="Attempts for a job that sets none itself.")
    backoff: int = Field(default=0, ge=0, description="Seconds before another attempt.")
    sleep: int = Field(default=3, ge=1, le=60, description="Seconds between polls of an empty queue.")
    memory: int = Field(default=128, ge=32, description="Megabytes above which a worker leaves after its job.")
    max_time: int = Field(default=3600, ge=60, description="Seconds after which a worker leaves after its job.")


def _distinct(pools: list[Pool]) -> list[Pool]:
    if len({pool.name for pool in pools}) < len(pools):
        raise ValueError("needs a different `name` for each pool")
    return pools


class Units(Section):
    manager: Literal["auto", "supervisor", "systemd"] = Field(
        default="auto",
        description="`auto` is the one that runs the site now, else Supervisor if it runs, else systemd.",
    )
    name: Name | None = Field(default=None, description="The start of each name. Default: from the site's directory.")
    user: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")] | None = Field(
        default=None,
        description="The account that workers run as. Default: PHP-FPM's (`web_user`), or else the site's owner.",
    )
    pools: Annotated[list[Pool], AfterValidator(_distinct)] = Field(
        default=[], description="The pools of `queue:work`. Default: Horizon if the app has it, or else one pool."
    )


class QueueSettings(Section):
    doctor: Doctor = Field(default_factory=Doctor)
    units: Units = Field(default_factory=Units)
