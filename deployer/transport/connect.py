"""Choosing the transport, before any connection is made, and starting a command with it."""

import random
import threading
import time
from pathlib import Path
from typing import Literal, Protocol

from deployer.protocol.failure import Failure
from deployer.transport import environment, openssh
from deployer.transport.route import Route, has_ssh, resolve
from deployer.transport.stream import Dropped, Stream
from deployer.transport.trust import Trust

Choice = Literal["auto", "openssh", "fabric"]
LOGINS_AT_ONCE = 8  # By default sshd starts to drop connections when 10 have not logged in yet.
_RETRIES = 2
_BEYOND_FABRIC = ("bindaddress", "bindinterface", "certificatefile", "forwardagent", "identityagent", "proxyusefdpass")
_gates: dict[object, threading.Semaphore] = {}


class Transport(Protocol):
    def open_stream(self, route: Route, command: str, timeout: float) -> Stream: ...

    def interactive(self, route: Route, command: str, timeout: float) -> int: ...


def open_stream(destination: str, command: str, *, config: Path | None, timeout: float, choice: Choice) -> Stream:
    """Log in, and start a command that prints something at once. Safe to call from many threads."""
    try:
        return _open(resolve(destination, config, timeout), command, timeout, choice)
    except Failure as failure:  # A jump host's failure is shared by the hosts behind it.
        prefix = f"{destination}: " if failure.message.startswith("jump host ") else ""
        raise Failure(prefix + failure.message, failure.fix, failure.detail) from None


def _open(route: Route, command: str, timeout: float, choice: Choice) -> Stream:
    transport, first = choose(route, choice), route[0]
    # ProxyCommands share one gate, since they may all lead through one server.
    server = "ProxyCommand" if first.get("proxycommand") else (first.get("hostname"), first.get("port"))
    with _gates.setdefault(server, threading.Semaphore(LOGINS_AT_ONCE)):
        for _ in range(_RETRIES):
            try:
                return transport.open_stream(route, command, timeout)
            except Dropped:
                time.sleep(random.uniform(0.1, 0.4))
        return transport.open_stream(route, command, timeout)


def interactive(destination: str, command: str, *, config: Path | None, timeout: float, choice: Choice) -> int:
    """Run a command on the user's terminal and return its exit status; as in ssh, 255 when a signal ended it."""
    route = resolve(destination, config, timeout)
    return choose(route, choice).interactive(route, command, timeout)


def choose(route: Route, choice: Choice) -> Transport:
    if choice == "openssh" and not has_ssh():
        fix = 'Install the OpenSSH client (apt install openssh-client), or set ssh.transport to "auto".'
        raise Failure(f"{route[-1].label}: there is no ssh program on the PATH.", fix)
    if choice == "openssh" or (choice == "auto" and has_ssh() and not _suits_fabric(route)):
        return openssh
    from deployer.transport import fabric

    return fabric


def _suits_fabric(route: Route) -> bool:
    if not environment.pasted(environment.KEY):
        return False
    return not any(Trust(hop).needs_ssh() or any(map(hop.enabled, _BEYOND_FABRIC)) for hop in route)
