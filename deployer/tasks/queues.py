"""The tasks that look after the queues."""

from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, command, number
from deployer.tasks.logs import logs
from deployer.tasks.queue_control import pause, ping, release_lock, resume, units
from deployer.tasks.queue_failed import failed, flush_failed, forget, prune_failed, retry

__all__ = [
    "doctor",
    "failed",
    "flush_failed",
    "forget",
    "logs",
    "pause",
    "ping",
    "prune_failed",
    "release_lock",
    "resume",
    "retry",
    "status",
    "units",
    "watch",
]


@command(only_prints=True, prometheus="Print metrics in Prometheus's text format.")
def status(call: Call, prometheus: bool = False) -> int:
    """Show the release, the workers and the queues. Changes nothing."""
    from deployer.client import queues
    from deployer.output.progress import Progress

    if prometheus and call.json:
        raise Failure("--prometheus and --json both print to stdout.", "Give one of them.")
    found = queues.status(call.project, Progress() if prometheus else call.progress)
    from deployer.client.queues import metrics, show
    from deployer.output.reports import show_problem
    from deployer.output.terminal import inert
    from deployer.protocol.failure import Problem

    if prometheus:
        call.stdout.outlet.write_utf8(inert(metrics.render(found)))
    else:
        show.show_status(call.terminal, found)
    for problem in found.problems:
        show_problem(call.stderr, Problem(problem["message"], problem["fix"]), problem["host"])
    call.print_json(found.as_dict())
    # The metrics say what could not be read, and a collector would drop them all for a failed command.
    return 0 if prometheus else found.exit_code


@command()
def doctor(call: Call) -> int:
    """Say why the queues are stuck, or soon will be, and how to fix it. Changes nothing."""
    from deployer.client import queues

    diagnosis = queues.doctor(call.project, call.progress, all_hosts=not call.flags["only"])
    from deployer.client.queues import show

    show.show_findings(call.terminal, diagnosis.findings)
    call.print_json(diagnosis.as_dict())
    return diagnosis.exit_code


@command(duration="Stop after so many seconds. Default: at Ctrl-C.", interval="Seconds between looks at the queues.")
def watch(call: Call, duration: str | None = None, interval: str = "1") -> int:
    """Follow depth, waits, failures, restarts and memory, and find the job that leaks. Changes nothing."""
    from deployer.client.queues import watch, watch_view

    seconds = None if duration is None else max(0.001, number("duration", duration))
    with watch_view.following(call.terminal) as on_look:
        record = watch.watch(call.project, call.progress, seconds, max(0.1, number("interval", interval)), on_look)
    if not record.last.hosts:
        raise Failure("Interrupted before anything was seen.")
    report = watch.report_of(record)
    watch_view.show_report(call.terminal, record, report)
    call.print_json(report.as_dict())
    return report.exit_code
