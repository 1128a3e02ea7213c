"""The tasks that look after the queues."""

import sys

from deployer.agent.failure import Failure
from deployer.tasks.command import Call, command

__all__ = ["doctor", "status"]


@command(prometheus="Print metrics in Prometheus's text format.")
def status(call: Call, prometheus: bool = False) -> int:
    """Show the release, the workers and the queues. Changes nothing."""
    from deployer import queues
    from deployer.output.progress import Progress
    from deployer.output.reports import show_problem
    from deployer.output.terminal import Terminal
    from deployer.queues import metrics, show
    from deployer.reports import Problem

    if prometheus and call.json:
        raise Failure("--prometheus and --json both print to stdout.", "Give one of them.")
    found = queues.status(call.project, Progress() if prometheus else call.progress)
    if prometheus:
        sys.stdout.buffer.write(metrics.render(found).encode())
    else:
        show.show_status(call.terminal, found)
    for problem in found.problems:
        show_problem(Terminal(sys.stderr), Problem(problem["message"], problem["fix"]), problem["host"])
    call.print_json(found.as_dict())
    # The metrics say what could not be read, and a collector would drop them all for a failed command.
    return 0 if prometheus else found.exit_code


@command()
def doctor(call: Call) -> int:
    """Say why the queues are stuck, or soon will be, and how to fix it. Changes nothing."""
    from deployer import queues
    from deployer.queues import show

    diagnosis = queues.doctor(call.project, call.progress, all_hosts=not call.flags["only"])
    show.show_findings(call.terminal, diagnosis.findings)
    call.print_json(diagnosis.as_dict())
    return diagnosis.exit_code
