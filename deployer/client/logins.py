"""Logins, which can begin before the task that needs them has loaded."""

import atexit
import sys
import threading
from concurrent.futures import Future, wait

from deployer.client import bundle
from deployer.config.load import Project
from deployer.transport.connect import open_stream
from deployer.transport.stream import Stream

_begun: dict[str, Future[Stream]] = {}
_under_way: set[Future[Stream]] = set()
_SETTLING_SECONDS = 2  # After that, a login only waits for the network.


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

    _under_way.add(stream)
    stream.add_done_callback(_under_way.discard)
    threading.Thread(target=connect, daemon=True).start()
    return stream


@atexit.register
def _settle() -> None:
    """Python aborts, and our exit code is lost, if it ends while a thread is inside Paramiko's native code."""
    if "deployer.transport.fabric" in sys.modules:
        wait(_under_way.copy(), _SETTLING_SECONDS)
