"""What to do next about one process on old code. Nothing here touches the server.

Any signal cuts short a sleep() inside a job, so a process is signalled only when that cannot happen.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple, Sequence

from . import jobs, kinds
from .jobs import Feed, Jobs
from .kinds import Invocation
from .procfs import CpuSample

_WAKE_EVERY_SECONDS = 0.25
# Reverb looks for its restart key every 5 s.
_COMMAND_SECONDS = 7
# No PHP boots Laravel and takes a job this fast.
_YOUNG_SECONDS = 0.04
# Where we may not see what a process waits in, this long without running counts as asleep.
_STILL_SECONDS = 0.1
_HUNG_SECONDS = 2


class Action(Enum):
    WAKE = auto()  # SIGCONT ends the sleep between two polls.
    UNBLOCK = auto()  # A token on the notify list ends the wait of `block_for`.
    RUN_RESTART_COMMAND = auto()
    LOOK_AGAIN = auto()  # Then plan again, with a `second_look`.
    STAMP_AGAIN = auto()
    TERMINATE = auto()


class Progress(NamedTuple):
    """What earlier rounds have seen of a process, and tried on it."""

    noticed_at: float
    # A stamp was written where it looks, after it had read the last one. Reverb and Pulse have stamps of their own.
    saw_restart_stamp: bool = False
    woken_at: float = 0
    was_asked: bool = False  # By a second stamp, or by its restart command. Each is tried once.
    was_terminated: bool = False
    first_jobs: Jobs = None
    last_sample: CpuSample | None = None
    still_since: float = 0


class Activity(NamedTuple):
    """A process that runs jobs, sampled before and after the queue was asked for its reserved jobs."""

    before: CpuSample | None  # None for a child that was born in between.
    after: CpuSample
    age: float


class SecondLook(NamedTuple):
    """Read just before a signal: since the census, a worker may have booted and a listener started a child."""

    activity: Sequence[Activity] = ()
    in_loop: bool = True
    has_pcntl: bool = True
    may_signal: bool = True
    needs_sudo: bool = False
    stamp_reaches_it: bool = True


class Observed(NamedTuple):
    now: float
    invocation: Invocation
    feed: Feed
    reserved: Jobs
    activity: Sequence[Activity]  # The worker itself, or else its children.
    progress: Progress
    second_look: SecondLook | None = None


def plan_restart(observed: Observed) -> list[Action]:
    way = observed.invocation.kind.restart
    if way == kinds.STAMP and not reads_no_stamp(observed.invocation):
        look = observed.second_look
        return _plan_missed_stamp(observed, look) if look else _plan_worker(observed)
    if observed.progress.was_terminated:
        return []
    if way == kinds.BETWEEN_CHILDREN:
        return _plan_parent(observed)
    return _plan_service(observed) if way == kinds.SIGNAL else []


def why_it_may_stay(observed: Observed) -> str:
    """Once the plan has been carried out. Empty when nothing excuses the process."""
    way, reserved, progress = observed.invocation.kind.restart, observed.reserved, observed.progress
    if way == kinds.SIGNAL:
        reads_stamp = progress.saw_restart_stamp and not observed.invocation.kind.is_known
        return "was told to stop" if progress.was_terminated or reads_stamp else ""
    if way == kinds.BETWEEN_CHILDREN and not progress.was_terminated and _has_working_child(observed):
        return jobs.describe(reserved) if reserved else "waiting for its child to finish"
    if way != kinds.STAMP:
        return ""
    if reserved:
        return jobs.describe(_jobs_from_before(observed) or reserved)
    if reads_no_stamp(observed.invocation):
        return "leaves after one job"
    may_hide_a_job = reserved is None or not _keeps_reservation(observed)
    is_leaving = progress.was_terminated or (progress.saw_restart_stamp and may_hide_a_job)
    return "was told to stop, and may be finishing a job" if is_leaving else ""


def reads_no_stamp(invocation: Invocation) -> bool:
    """With --once a worker catches no signal either, and leaves by itself."""
    return "once" in invocation.options


def _plan_worker(observed: Observed) -> list[Action]:
    progress, sample, actions = observed.progress, observed.activity[0].after, []
    if observed.now - progress.woken_at > _WAKE_EVERY_SECONDS:
        if _is_idle(observed) and (progress.saw_restart_stamp or progress.was_terminated):
            actions.append(Action.WAKE)
        if observed.feed.block_for is not None and sample.waiting and not sample.sleeping:
            actions.append(Action.UNBLOCK)
    if (_is_overdue(observed) or not progress.saw_restart_stamp) and not progress.was_terminated:
        actions.append(Action.LOOK_AGAIN)
    return actions


def _plan_missed_stamp(observed: Observed, look: SecondLook) -> list[Action]:
    """A worker that was booting may have read the stamp just after we wrote it."""
    if not look.activity:  # It has left.
        return []
    progress, is_idle = observed.progress, _is_idle(observed)
    is_booting = look.has_pcntl and not look.in_loop
    # A job can begin to sleep while a signal is on its way, above all through sudo. A stamp has no such gap.
    stamp_may_help = not look.may_signal or (look.stamp_reaches_it and not progress.saw_restart_stamp)
    signal_is_prompt = look.may_signal and not look.needs_sudo and (is_booting or is_idle)
    is_hung = is_booting and observed.now - progress.noticed_at > _HUNG_SECONDS
    if stamp_may_help and not (progress.was_asked or signal_is_prompt or is_hung):
        return [] if is_booting else [Action.STAMP_AGAIN]
    # With pcntl, SIGTERM lets the job finish. It is safe unless it interrupts a sleep.
    is_safe = is_idle or is_booting or (look.has_pcntl and look.activity[0].after.sleeping is False)
    return [Action.TERMINATE] if is_safe else []


def _plan_parent(observed: Observed) -> list[Action]:
    """SIGTERM ends it at once, and its manager may then kill its children."""
    if _has_working_child(observed):
        return []
    return [Action.TERMINATE if observed.second_look else Action.LOOK_AGAIN]


def _plan_service(observed: Observed) -> list[Action]:
    progress = observed.progress
    if observed.invocation.kind.restart_command and not progress.was_asked:
        return [Action.RUN_RESTART_COMMAND, Action.LOOK_AGAIN]
    # An unknown command that has a worker's signal handlers is built on Laravel's worker, as rabbitmq:consume is.
    patience = _COMMAND_SECONDS if observed.invocation.kind.is_known else observed.invocation.timeout or 60
    is_on_its_way = progress.saw_restart_stamp and observed.now - progress.noticed_at <= patience
    return [] if is_on_its_way else [Action.TERMINATE]


def _is_idle(observed: Observed) -> bool:
    """A process that did not run between its two samples held then what the queue shows now."""
    progress, (before, after, _) = observed.progress, observed.activity[0]
    is_sleeping = observed.now - progress.still_since > _STILL_SECONDS if after.sleeping is None else after.sleeping
    is_trusted = _keeps_reservation(observed) or not progress.saw_restart_stamp
    return before == after and is_sleeping and observed.reserved == {} and is_trusted


def _is_overdue(observed: Observed) -> bool:
    """It has had a poll in which to leave, and no job that was running at the restart can be what keeps it."""
    is_free = observed.reserved is not None and not _jobs_from_before(observed) and _keeps_reservation(observed)
    return is_free and observed.now - observed.progress.noticed_at > observed.feed.longest_poll(observed.invocation) + 2


def _keeps_reservation(observed: Observed) -> bool:
    """A job that outlasts retry_after loses its reservation, and its worker would look idle."""
    return 0 < observed.invocation.timeout < (observed.feed.retry_after or float("inf"))


def _jobs_from_before(observed: Observed) -> dict[str, str]:
    first = observed.progress.first_jobs or {}
    return {job: name for job, name in (observed.reserved or {}).items() if job in first}


def _has_working_child(observed: Observed) -> bool:
    def is_working(child: Activity) -> bool:
        is_idle = observed.reserved == {} and child.before == child.after and child.after.sleeping is not False
        return not is_idle and child.age > _YOUNG_SECONDS

    return any(map(is_working, [*observed.activity, *(observed.second_look or SecondLook()).activity]))
