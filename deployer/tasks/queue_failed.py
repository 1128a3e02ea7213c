"""The tasks for failed jobs."""

import re
from typing import TYPE_CHECKING

from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, command, number

if TYPE_CHECKING:
    from deployer.client.queues.failed import FailedJobs
    from deployer.protocol.queues.failed import JobError

_FILTERS = {
    "queue": "Only those from this queue.",
    "class_": "Only those of this job class, with or without its namespace.",
    "error": "Only those whose exception contains this text.",
    "release": "Only those that failed on this release.",
}
_IDS = "Ids of failed jobs, separated by commas."
_YES = "Really delete them."


def _with_host(host: str, job: object) -> dict[str, object]:
    return {"host": host, **vars(job)}


def _ids(text: str) -> list[str]:
    return re.findall(r"[^\s,]+", text)


@command(
    changes=False,
    only_prints=True,
    positional=(),
    phrases=["error"],
    show="Show this one, with its trace, attempts and backoff.",
    group="Count them by job and exception.",
    limit="How many to list.",
    **_FILTERS,
)
def failed(
    call: Call,
    show: str | None = None,
    group: bool = False,
    queue: str | None = None,
    class_: str | None = None,
    error: str | None = None,
    limit: str = "25",
    release: str | None = None,
) -> None:
    """List the failed jobs, newest first. Changes nothing."""
    from deployer.client.queues import show_failed
    from deployer.client.queues.failed import failed_jobs
    from deployer.protocol.queues.failed import Filter

    most = max(1, int(number("limit", limit, whole=True)))
    filter = Filter(queue, class_, error, release)
    with failed_jobs(call.project, call.progress) as store:
        if show is not None:
            host, job = store.show(show.strip())
            show_failed.one(call.terminal, job)
            call.print_json({"job": _with_host(host, job)})
        else:
            found = store.groups(filter) if group else store.newest(most + 1, filter)
            shown, more = found[:most], len(found) > most
            show_failed.listing(call.terminal, [one for _, one in shown], more)
            call.print_json({"groups" if group else "jobs": [_with_host(*one) for one in shown], "more": more})


@command(
    changes=True,
    only_prints=False,
    positional=(),
    phrases=["error", "ids"],
    ids=_IDS,
    all="Every failed job.",
    **_FILTERS,
)
def retry(
    call: Call,
    ids: str | None = None,
    queue: str | None = None,
    class_: str | None = None,
    error: str | None = None,
    all: bool = False,
    release: str | None = None,
) -> int:
    """Put failed jobs back on their queues."""
    from deployer.client.queues.failed import failed_jobs
    from deployer.protocol.queues.failed import Filter, RetryFailed

    filter = Filter(queue, class_, error, release)
    is_filtered = filter != Filter()
    if (ids is not None) + is_filtered + all != 1:
        raise Failure("Say which jobs to retry, in one way.", "Give --ids, or filters such as --class, or --all.")
    with failed_jobs(call.project, call.progress) as store:
        chosen = store.matching(filter) if ids is None else store.locate(_ids(ids))
        if is_filtered and not any(chosen.values()):
            raise Failure("No failed job matches.", "See `invoke failed --group`.")
        return _report(call, store, "retried", *store.act(RetryFailed, chosen))


@command(changes=True, positional=["ids"], ids=_IDS)
def forget(call: Call, ids: str) -> int:
    """Delete failed jobs by id."""
    from deployer.client.queues.failed import failed_jobs
    from deployer.protocol.queues.failed import ForgetFailed

    with failed_jobs(call.project, call.progress) as store:
        return _report(call, store, "forgotten", *store.act(ForgetFailed, store.locate(_ids(ids))))


def _report(call: Call, store: "FailedJobs", done: str, ids: list[str], errors: list[tuple[str, "JobError"]]) -> int:
    from deployer.client.queues import words

    for _, job in errors:
        call.terminal.line(("error ", "bold red"), f"{job.id}: {words.clipped(job.error, 500)}")
    call.terminal.line(f"{words.jobs(len(ids))} {done}.")
    call.print_json(
        {done: ids, "errors": [_with_host(*one) for one in errors], "warnings": _warn_of_horizon(call, store)}
    )
    return int(bool(errors))


def _warn_of_horizon(call: Call, store: "FailedJobs") -> list[str]:
    warnings = [
        f"{host}: Horizon's Redis failed ({error.strip()}), so its dashboard may still list these jobs as failed."
        " Do not retry them there."
        for host, error in store.horizon_errors.items()
    ]
    for warning in warnings:
        call.terminal.line(("warning ", "bold yellow"), warning)
    return warnings


@command(changes=True, hours="Keep those that failed within so many hours.", yes=_YES)
def prune_failed(call: Call, hours: str = "24", yes: bool = False) -> None:
    """Delete the old failed jobs."""
    _delete(call, number("hours", hours), yes)


@command(changes=True, yes=_YES)
def flush_failed(call: Call, yes: bool = False) -> None:
    """Delete every failed job."""
    _delete(call, None, yes)


def _delete(call: Call, hours: float | None, yes: bool) -> None:
    from deployer.client.queues import words
    from deployer.client.queues.failed import failed_jobs

    with failed_jobs(call.project, call.progress) as store:
        if not yes:
            raise Failure(f"This would delete {words.jobs(store.count(hours))} for good.", "Add --yes to do it.")
        deleted = store.delete(hours)
    call.terminal.line(f"{words.jobs(deleted)} deleted.")
    call.print_json({"deleted": deleted, "warnings": _warn_of_horizon(call, store)})
