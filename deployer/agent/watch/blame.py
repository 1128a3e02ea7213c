"""Whether a release is to blame for a fault. Nothing here touches the server."""

from __future__ import annotations

from typing import NamedTuple

from .faults import DIED_AFTER, Fault

# For the middle two, a few more requests or jobs would tell. If none come, SUSPECT is unproven and UNSURE passes.
BLAMED, SUSPECT, UNSURE, CLEARED = "blamed", "suspect", "unsure", "cleared"
KNOWN = "it happened before this release too"
_EVERY_TIME = 3
_EVERY_TIME_UNCHANGED = 5


class Evidence(NamedTuple):
    """About one cause of failure in one route or job. "It" is that route or job."""

    fault: Fault
    times: int = 1  # Attempts at one job count once.
    served: int | None = 0  # How often it went well on the new release. None when that cannot be seen.
    any_job_served: bool = False
    is_reached: bool = False  # A change reaches the code that the fault went through.
    is_job_changed: bool = False
    old_served: bool = False  # It was seen to go well on the old release.
    old_had_it: bool = False  # It was seen to fail on the old release: by this cause, or every time.
    is_on_record: bool = False  # The old release, or a good one before it, logged this cause somewhere.
    old_was_worse: bool = False  # It failed most requests, or most jobs, and the new one fails fewer.
    has_log: bool = False  # The app logs its errors where we look, so their absence means something.


def weigh(evidence: Evidence) -> tuple[str, str]:
    """A verdict, and its reason."""
    verdict, why = _weigh_death(evidence) if evidence.fault.is_death else _weigh_error(evidence)
    if verdict == BLAMED and evidence.old_was_worse:
        return SUSPECT, f"{why}, but the release before it failed more often"
    return verdict, why


def _weigh_error(evidence: Evidence) -> tuple[str, str]:
    fault, is_constant = evidence.fault, evidence.served == 0
    is_bug = fault.is_php_error or bool(fault.missing_from_schema)
    # A log does not say where or how often. What was rare, or mended, may now happen every time.
    is_worse = evidence.is_reached and evidence.old_served and is_constant and not fault.is_outage
    if evidence.old_had_it or (evidence.is_on_record and not is_worse):
        return CLEARED, KNOWN
    if evidence.is_on_record and evidence.times < _EVERY_TIME:
        return UNSURE, KNOWN
    if evidence.is_on_record:
        return BLAMED if is_bug else SUSPECT, "its code has changed, and it now fails every time"
    if is_bug and evidence.is_reached:
        return BLAMED, "it is new, and in code that has changed"
    if is_bug and evidence.times >= _EVERY_TIME and is_constant and evidence.old_served:
        return BLAMED, "it went well before, and now fails every time"
    if is_bug and evidence.times >= _EVERY_TIME and not evidence.served and evidence.has_log:
        return SUSPECT, "it is new to the log, though that code has not changed"
    if is_bug:
        return UNSURE if is_constant and evidence.old_served else CLEARED, "that code has not changed"
    if fault.is_of_an_earlier_attempt:
        return CLEARED, "an earlier attempt was cut off"
    if evidence.served:
        return CLEARED, "it also went well"
    if fault.is_outage:
        if evidence.is_reached and evidence.times >= _EVERY_TIME:
            return SUSPECT, "its code has changed, but another service may be down"
        return CLEARED, "another service failed"
    if not (evidence.is_reached or evidence.is_job_changed):
        return CLEARED, "that code has not changed"
    if is_constant and evidence.times >= _EVERY_TIME:
        return BLAMED, "its code has changed, and it fails every time"
    return SUSPECT, "its code has changed, and it has not been seen to go well"


def _weigh_death(evidence: Evidence) -> tuple[str, str]:
    is_often = evidence.times >= _EVERY_TIME_UNCHANGED
    if evidence.old_had_it or evidence.is_on_record:
        is_worse = is_often and evidence.old_served and not evidence.any_job_served
        return (SUSPECT, "no worker has outlived a job") if is_worse else (CLEARED, KNOWN)
    if evidence.fault.kind == DIED_AFTER:
        if evidence.any_job_served:
            return CLEARED, "other jobs went well"
        return BLAMED if evidence.times > 1 else SUSPECT, "no worker has outlived a job"
    if evidence.is_job_changed and not evidence.served:
        return BLAMED if evidence.times >= _EVERY_TIME else SUSPECT, "its code has changed, and it ends every worker"
    if is_often and evidence.old_served:
        return BLAMED, "the workers of the release before it outlived such jobs"
    if evidence.times >= _EVERY_TIME and not evidence.any_job_served:
        return SUSPECT, "no worker has outlived a job"
    return UNSURE if evidence.old_served else CLEARED, "one bad job can do that"
