"""Reaching a host: through its jump hosts, each of which has one login however many hosts lie behind it."""

import importlib
import random
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from deployer.agent.failure import Failure
from deployer.ssh.links import GREETING, Link, open_link
from deployer.ssh.settings import Settings

if TYPE_CHECKING:
    from deployer.ssh.transport import Transport

Route = tuple[Settings, ...]
# By default sshd starts to drop connections when 10 have not logged in yet.
LOGINS_AT_ONCE = 8
_ATTEMPTS = 3
_SLOW_MODULE = "deployer.ssh.session"


@dataclass
class _Jump:
    transport: "Future[Transport]" = field(default_factory=Future)
    users: int = 0

    def is_dead(self) -> bool:
        return self.transport.done() and (self.transport.exception() is not None or not self.transport.result().active)


_lock = threading.Lock()
_jumps: dict[Route, _Jump] = {}
_gates: dict[object, threading.Semaphore] = {}


def preload() -> None:
    """Start to import Paramiko, which takes as long as reading the config and reaching the server."""
    if _SLOW_MODULE not in sys.modules:
        threading.Thread(target=importlib.import_module, args=[_SLOW_MODULE], daemon=False).start()


def reach(route: Route, timeout: float, attempts: int = _ATTEMPTS) -> "Transport":
    """A transport to the route's last host, verified and logged in."""
    host = route[-1]
    # ProxyCommands share one gate, since they may all lead through one server.
    server = "ProxyCommand" if host.get("proxycommand") else (route[:-1], host.hostname, host.port)
    with _gates.setdefault(server, threading.Semaphore(LOGINS_AT_ONCE)):
        link = _through_jump(route, timeout) if len(route) > 1 else open_link(host, timeout)
        from deployer.ssh.session import Dropped, log_in

        try:
            return log_in(link, host, timeout)
        except Dropped:
            if attempts == 1:
                raise
    time.sleep(random.uniform(0.1, 0.4))
    return reach(route, timeout, attempts - 1)


def _through_jump(route: Route, timeout: float) -> Link:
    host, before = route[-1], route[:-1]
    with _lock:
        if before not in _jumps or _jumps[before].is_dead():
            _jumps[before] = _Jump()
        jump = _jumps[before]
        jump.users += 1
        is_first = jump.users == 1

    def release() -> None:
        with _lock:
            jump.users -= 1
            if jump.users:
                return
            if _jumps.get(before) is jump:
                del _jumps[before]
        if jump.transport.done() and not jump.transport.exception():
            jump.transport.result().end()

    if is_first:
        try:
            jump.transport.set_result(reach(before, timeout))
        except BaseException as error:
            jump.transport.set_exception(error)
    try:
        transport = jump.transport.result()  # bounded by the deadlines of the thread that logs in
        from deployer.ssh.session import open_tunnel

        channel = open_tunnel(transport, before[-1], host.hostname, host.port)
    except BaseException as error:
        release()
        if isinstance(error, Failure):
            raise Failure(f"{host.label}: {error.message}", error.fix, error.detail) from None
        raise
    with suppress(OSError, EOFError):  # the handshake reports a dead link
        channel.sendall(GREETING)
    return Link(channel, release)
