"""Logins, which can begin before the task that needs them has loaded."""

import threading
from concurrent.futures import Future

from deployer.client import bundle
from deployer.config.load import Project
from deployer.transport.connect import open_stream
from deployer.transport.stream import Stream

_begun: dict[str, Future[Stream]] = {}


def log_in(project: Project, host: str) -> Future[Stream]:
    """The agent's command, started on the host."""
    return _begun.pop(_name(project, host), None) or _begin(project, host)


def begin_early(project: Project) -> None:
    """A stage that asks for confirmation is not touched before it has it."""
    for host in () if project.config.confirm else project.config.hosts:
        _begun[_name(project, host.ssh)] = log_in(project, host.ssh)


def _name(project: Project, host: str) -> str:
    return repr((host, project.ssh_config, vars(project.config.ssh)))


def _begin(project: Project, host: str) -> Future[Stream]:
    stream: Future[Stream] = Future()
    ssh = project.config.ssh
    command = bundle.command(ssh.python)  # In another thread, each file's read would wait behind this one's work.

    def connect() -> None:
        try:
            stream.set_result(
                open_stream(host, command, config=project.ssh_config, timeout=ssh.timeout, choice=ssh.transport)
            )
        except Exception as error:
            stream.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    return stream
