"""Failed jobs, for people."""

from collections.abc import Sequence

from deployer.client.queues import words
from deployer.output.terminal import Terminal
from deployer.protocol.queues.failed import FailedDetails, FailedGroup
from deployer.protocol.queues.snapshot import FailedJob


def listing(terminal: Terminal, jobs: Sequence[FailedJob], more: bool) -> None:
    """Of jobs, or of groups."""
    if not jobs:
        terminal.line("No failed jobs were found.")
        return
    first = ["count", "newest"] if isinstance(jobs[0], FailedGroup) else ["id", "queue"]
    terminal.table([*first, "failed", "job", "exception"], list(map(_row, jobs)))
    if more:
        terminal.line("There are more: raise --limit.")


def _row(job: FailedJob) -> list[str]:
    first = [f"{job.count:,}", job.id] if isinstance(job, FailedGroup) else [job.id, f"{job.connection}:{job.queue}"]
    return [*first, f"{words.span(job.age)} ago", words.clipped(job.job, 100), words.clipped(job.exception)]


def one(terminal: Terminal, job: FailedDetails) -> None:
    inherited = "as its worker's"
    fields = {
        "id": job.id,
        "job": job.job,
        "queue": f"{job.connection}:{job.queue}",
        "failed": f"{words.span(job.age)} ago",
        "attempts": job.attempts or "unknown: this driver does not record them",
        "tries": inherited if job.max_tries is None else job.max_tries,
        "backoff": inherited if job.backoff is None else f"{job.backoff} s",
        "timeout": inherited if job.timeout is None else f"{job.timeout} s",
    }
    for name, value in fields.items():
        terminal.line((f"{name:<10}", "dim"), str(value))
    terminal.line()
    terminal.line(job.exception)
