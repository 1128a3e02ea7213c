"""Failed jobs, for people."""

from collections.abc import Sequence

from deployer.client.queues import words
from deployer.output.terminal import Terminal
from deployer.protocol.queues.failed import FailedDetails, FailedGroup
from deployer.protocol.queues.snapshot import FailedJob


def _table(terminal: Terminal, headings: Sequence[str], rows: Sequence[Sequence[str]], more: bool) -> None:
    if rows:
        terminal.table(headings, rows)
    if more or not rows:
        terminal.line("There are more: raise --limit." if more else "No failed jobs were found.")


def _cells(job: FailedJob) -> list[str]:
    return [f"{words.span(job.age)} ago", words.clipped(job.job, 100), words.clipped(job.exception)]


def listing(terminal: Terminal, jobs: Sequence[FailedJob], more: bool) -> None:
    rows = [[job.id, f"{job.connection}:{job.queue}", *_cells(job)] for job in jobs]
    _table(terminal, ["id", "queue", "failed", "job", "exception"], rows, more)


def groups(terminal: Terminal, found: Sequence[FailedGroup], more: bool) -> None:
    rows = [[f"{group.count:,}", group.id, *_cells(group)] for group in found]
    _table(terminal, ["count", "newest", "failed", "job", "exception"], rows, more)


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
