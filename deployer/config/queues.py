"""The tables of deploy.toml for the queue tasks."""

import re
import shlex
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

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
    "worker-hung",
    "queue-blocked",
    "shared-queue",
    "redis-serializer",
    "sqlite-queue",
    "local-environment",
    "debug-mode",
    "octane-drops-requests",
    "preload-stuck",
    "no-scheduler",
    "scheduler-stopped",
    "scheduler-pinned",
    "scheduler-gaps",
    "scheduler-twice",
    "scheduler-paused",
    "schedule-broken",
    "task-failing",
    "task-locked",
    "task-clock-change",
    "task-excluded",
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


def _artisan_command(command: str) -> str:
    command = re.sub(r"^(\S*php[\d.]* +)?(\S*/)?artisan +", "", command.strip())
    # Supervisor would read the last two as the start of a comment.
    if not command.isprintable() or re.search(r"(^| )([|<>;#]|&|2>)", command):
        raise ValueError("must be one artisan command on one line: no shell runs it")
    try:
        name = next(iter(shlex.split(command)), "")
    except ValueError:
        raise ValueError("has a quote that is never closed") from None
    if name in ("queue:work", "horizon", "schedule:work", "schedule:run"):
        raise ValueError(f"must not be {name}: `units.pools` and `units.scheduler` set that up")
    if not re.fullmatch(r"\w[\w:.-]*", name):
        raise ValueError('must be an artisan command, such as "reverb:start"')
    return command


class Daemon(Section):
    name: Name = Field(description="Part of the program's or the unit's name.")
    command: Annotated[str, AfterValidator(_artisan_command)] = Field(
        description="What follows `php artisan`, such as `reverb:start --port=8080`."
    )
    processes: int = Field(default=1, ge=1, le=200, description="Copies on each of its hosts.")
    roles: list[Literal["web", "worker"]] = Field(default=["worker"], min_length=1, description="The hosts to run on.")
    stop_timeout: int = Field(default=30, ge=1, le=86400, description="Seconds from its stop signal to SIGKILL.")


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
    daemons: list[Daemon] = Field(default=[], description="The app's other long-running commands.")
    scheduler: Literal["auto", "cron", "timer", "none"] = Field(
        default="auto", description="What starts `schedule:run`. `auto` is cron if it runs, else a systemd timer."
    )

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        taken = {"scheduler", "horizon", *(pool.name for pool in self.pools or [Pool()])}
        for daemon in self.daemons:
            if daemon.name in taken:
                raise ValueError(f"needs another `name` for the daemon {daemon.name}: that one is taken")
            taken.add(daemon.name)
        return self
