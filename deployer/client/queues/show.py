"""Status and findings, for people."""

from collections import Counter
from collections.abc import Sequence

from deployer.client.queues import words
from deployer.client.queues.overview import QueueStatus, Status, WorkerStatus
from deployer.client.queues.rules.scheduler import QUIET_SECONDS
from deployer.output.terminal import Cell, Terminal, state_cell
from deployer.protocol.queues.snapshot import Finding

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "dim"}


def _job(worker: WorkerStatus) -> str:
    if worker.job or worker.busy is False:
        return worker.job or "idle"
    if worker.possible_jobs:
        return f"{'one of' if worker.busy else 'idle, or'} {words.some(worker.possible_jobs, 3)}"
    return "unknown" if worker.queues else "-"


def _worker_row(host: str, worker: WorkerStatus) -> list[Cell]:
    return [
        host,
        str(worker.pid or "-"),
        worker.pool,
        worker.release or "-",
        state_cell(worker.state),
        "-" if worker.uptime is None else words.span(worker.uptime),
        "-" if worker.memory is None else words.size(worker.memory),
        f"{worker.connection}:{','.join(worker.queues)}" if worker.queues else "-",
        _job(worker),
    ]


def _count(count: int | None, exact: bool = True) -> str:
    return "unknown" if count is None else f"{'' if exact or not count else '~'}{count:,}"


def _queue_row(queue: QueueStatus) -> list[Cell]:
    return [
        queue.host,
        f"{queue.connection}:{queue.name}{' (paused)' if queue.paused else ''}",
        (str(queue.workers), "" if queue.workers else "red"),
        _count(queue.waiting, queue.exact),
        _count(queue.delayed, queue.exact),
        _count(queue.overdue),
        _count(queue.reserved),
        _count(queue.failed, queue.failed_exact),
        "unknown" if queue.oldest_wait is None else words.span(queue.oldest_wait) if queue.waiting else "-",
    ]


def show_status(terminal: Terminal, status: Status) -> None:
    for host in status.hosts:
        state = (" (maintenance mode)", "yellow") if host.maintenance else ""
        terminal.line((host.host, "cyan"), f" runs {host.release}" if host.seen else " was not seen", state)
        if ran := host.scheduler:
            where = "" if ran.release == host.release else f", in {ran.release}"
            style = "yellow" if ran.last_run_age > QUIET_SECONDS else ""
            terminal.line((f"  The scheduler last ran {words.span(ran.last_run_age)} ago{where}.", style))
    if all(host.seen and not host.scheduler for host in status.hosts):
        terminal.line(("No run of the scheduler is on record.", "dim"))
    first = 0 if len(status.hosts) > 1 else 1
    tables = {
        ("host", "pid", "worker", "release", "state", "uptime", "memory", "queues", "job"): [
            _worker_row(host.host, worker) for host in status.hosts for worker in host.workers
        ],
        ("read on", "queue", "workers", "waiting", "delayed", "overdue", "reserved", "failed", "oldest wait"): [
            _queue_row(queue) for queue in status.queues
        ],
    }
    for headings, rows in tables.items():
        if rows:
            terminal.line()
            terminal.table(headings[first:], [row[first:] for row in rows])
    if not any(host.workers for host in status.hosts):
        terminal.line("No workers were seen.")


def show_findings(terminal: Terminal, findings: Sequence[Finding]) -> None:
    for finding in findings:
        severity = (f"{finding.severity:<8}", _SEVERITY_STYLES[finding.severity])
        terminal.line(severity, (finding.id, "bold"), (f" on {finding.host}", "cyan"))
        terminal.line(" " * 8, finding.message.replace("\n", "\n        | "))
        terminal.line(("    fix ", "dim"), finding.fix.replace("\n", "\n        "))
    counts = Counter(finding.severity for finding in findings)
    if counts["error"] or counts["warning"]:
        terminal.line(f"Errors: {counts['error']}. Warnings: {counts['warning']}.")
    else:
        terminal.line(("No errors or warnings.", "green"))
