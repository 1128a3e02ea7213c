"""The tasks that act on the queues, and set up their workers."""

import re

from deployer.tasks.command import Call, command, number

_QUEUES = "Queue names, separated by commas. Default: all that the workers read."
_CONNECTION = "Only on this queue connection."


@command(
    changes=True,
    queue="The queue to send it to. Default: the connection's own.",
    connection="The queue connection. Default: the app's own.",
    timeout="Seconds to wait for a worker.",
)
def ping(call: Call, queue: str | None = None, connection: str | None = None, timeout: str = "30") -> int:
    """Send a harmless job, and report which host and release ran it."""
    from deployer.client.queues import control

    pings = control.ping(call.project, call.progress, connection, queue, number("timeout", timeout))
    for sent in pings:
        ran = f"{sent.host} ran it on {sent.release} (pid {sent.pid}) after {sent.waited:.2f} s"
        outcome = (
            f"{ran}{f', but {sent.problem}' if sent.problem else ''}" if sent.host else f"no answer: {sent.problem}"
        )
        mark = ("FAIL ", "bold red") if sent.problem else ("ok   ", "green")
        call.terminal.line(mark, f"{sent.connection}:{sent.queue} from {sent.sent_from}: {outcome}")
    call.print_json({"pings": [vars(sent) for sent in pings]})
    return int(any(sent.problem for sent in pings))


@command(changes=True, queue=_QUEUES, connection=_CONNECTION)
def pause(call: Call, queue: str | None = None, connection: str | None = None) -> None:
    """Stop workers from taking jobs, until `resume`. Running jobs finish."""
    _set_paused(call, True, connection, queue)


@command(changes=True, queue=_QUEUES, connection=_CONNECTION)
def resume(call: Call, queue: str | None = None, connection: str | None = None) -> None:
    """Let workers take jobs again."""
    _set_paused(call, False, connection, queue)


def _set_paused(call: Call, paused: bool, connection: str | None, queue: str | None) -> None:
    from deployer.client.queues import control

    queues = re.findall(r"[^\s,]+", queue or "")
    hosts = control.set_paused(call.project, call.progress, paused, connection, queues)
    for host in hosts:
        what = ", ".join([*host.queues, *(["Horizon"] if host.horizon else [])]) or "nothing"
        call.terminal.line(f"{host.host}: {'paused' if paused else 'resumed'} {what}.")
    call.print_json({"paused": paused, "hosts": [vars(host) for host in hosts]})


@command(changes=True, positional=["key"], key="The lock's key, as `doctor` prints it.")
def release_lock(call: Call, key: str) -> None:
    """Remove one unique-job or overlap lock."""
    from deployer.client.queues import control

    released, hosts = control.release_lock(call.project, call.progress, key)
    call.terminal.line(f"Released {released}")
    call.print_json({"released": released, "hosts": hosts})


@command(
    install="Write the files and start what they describe. Needs root or sudo.",
    confirm="With --install, the stage's name, in place of the question that `confirm = true` asks.",
)
def units(call: Call, install: bool = False, confirm: str | None = None) -> None:
    """Print the files that run the workers, daemons and scheduler, and the sudoers lines that deploys need."""
    from deployer.client import confirmation
    from deployer.client.queues.units import prepare

    installs = install and not call.dry
    if installs:
        confirmation.require(call.project, call.name, confirm, may_ask=True)
    site = prepare(call.project, call.progress, installs)
    for host in site.hosts:
        for file in host.plan.files:
            state = (": written" if file.path in host.changed else ": unchanged") if installs else ""
            call.terminal.line((f"# {host.host}: {file.path}{state}", "cyan"))
            call.terminal.line(file.content)
        for path in host.removed:
            call.terminal.line((f"# {host.host}: {path}: removed", "cyan"))
        for path in host.others:
            call.terminal.line((f"# {host.host}: {path} also runs processes of this site.", "yellow"))
    if site.scheduler_note:
        call.terminal.line((f"# {site.scheduler_note}", "yellow"))
    call.terminal.line("# Installed. Check them with `invoke doctor`." if installs else "# Apply these with --install.")
    hosts = [host.as_dict() for host in site.hosts]
    call.print_json({"installed": installs, "hosts": hosts, "scheduler_note": site.scheduler_note or None})
