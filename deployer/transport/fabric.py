"""Logging in with Fabric's Connection."""

import logging
import os
import select
import termios
import threading
import time
import tty
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

import fabric
from invoke.terminals import pty_size
from paramiko import Channel, SSHConfig, SSHException

from deployer.protocol.failure import Failure
from deployer.transport.child import Child
from deployer.transport.environment import without_secrets
from deployer.transport.fabric_login import Login
from deployer.transport.route import Hop, Route
from deployer.transport.stream import Dropped, Stream
from deployer.transport.trust import Trust

_log = logging.getLogger("deployer.transport.paramiko")
_log.setLevel(logging.CRITICAL + 1)  # Paramiko would print a traceback for each failure that we report.
_gateways: "weakref.WeakValueDictionary[Route, Connection]" = weakref.WeakValueDictionary()
_sharing = threading.RLock()


@dataclass
class _State:
    """Kept apart, because Fabric takes a Connection's unknown attributes for settings."""

    hop: Hop
    timeout: float
    lock: "threading.RLock" = field(default_factory=threading.RLock)
    failure: Failure | None = None  # of the last login
    users: set[int] = field(default_factory=set)  # the connections that pass through this one
    proxy: Child | None = None


class Connection(fabric.Connection):  # type: ignore[misc]
    """Checks the key of every hop each time that it opens. Hosts behind one jump host share its login."""

    state: _State = None  # type: ignore[assignment]

    def __init__(self, route: Route, timeout: float) -> None:
        hop = route[-1]
        with _sharing:
            gateway = _gateways.setdefault(route[:-1], Connection(route[:-1], timeout)) if route[:-1] else None
        super().__init__(
            hop.get("hostname"),
            hop.get("user"),
            int(hop.get("port")),
            fabric.Config(lazy=True, ssh_config=SSHConfig()),
            gateway or hop.expand(hop.get("proxycommand")) or False,
        )
        self.original_host = hop.label
        self.state = _State(hop, timeout)
        self.client.set_log_channel(_log.name)

    def open(self) -> None:
        earlier = self.state.failure
        with self.state.lock:
            if self.state.failure and self.state.failure is not earlier:
                raise self.state.failure  # The hosts that waited for this jump host do not each try it again.
            try:
                if not self.is_connected:
                    self.log_in()
            except Failure as failure:
                self.state.failure = failure
                self.close()
                raise

    def log_in(self) -> None:
        hop, timeout, trust = self.state.hop, self.state.timeout, Trust(self.state.hop)
        if rule := trust.needs_ssh():
            fix = 'Deploy with ssh installed and ssh.transport = "auto", or list only the host\'s own key, by its name.'
            raise Failure(f"{hop.label}: only ssh can apply the host key rule in {rule}.", fix)
        login = Login(trust)
        self.client.set_missing_host_key_policy(login)
        self.connect_kwargs = {
            "auth_strategy": login,
            "transport_factory": login.make_transport,
            "timeout": timeout + 1,  # The banner's ends first, and its error tells the cause.
            **dict.fromkeys(("banner_timeout", "auth_timeout", "channel_timeout"), timeout),
        }
        with self.explained(f"connect to {self.host} port {self.port}"):
            super().open()
        self.transport.set_keepalive(int(hop.get("serveraliveinterval") or 0) or 15)

    def open_gateway(self) -> object:
        if isinstance(self.gateway, str):  # Fabric's own would get no shell, and would get our secrets and Ctrl-C.
            shell = os.environ.get("SHELL") or "/bin/sh"
            self.state.proxy = Child([shell, "-c", f"exec {self.gateway}"], without_secrets())
            return self.state.proxy.socket
        self.gateway.state.users.add(id(self))
        return super().open_gateway()

    def close(self) -> None:
        super().close()
        self.client.close()  # Fabric leaves it open after a failed login.
        if self.state.proxy:
            self.state.proxy.close()
        if isinstance(self.gateway, Connection):
            with self.gateway.state.lock:
                self.gateway.state.users.discard(id(self))
                if not self.gateway.state.users:
                    self.gateway.close()

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (SSHException, EOFError, OSError) as error:
            hop, said = self.state.hop, self.state.proxy.complaints() if self.state.proxy else ""
            if not self.gateway and isinstance(error.__context__ or error, EOFError | ConnectionResetError):
                raise Dropped(hop.label) from None
            fix = "Check that the server is up and that its sshd allows this"
            fix += ", as a jump host's must allow forwarding (AllowTcpForwarding)." if self.gateway else "."
            raise Failure(
                f"{hop.label}: cannot {action}: {str(error) or 'the connection closed'}.", fix, said
            ) from None


class _Command:
    def __init__(self, route: Route, command: str, timeout: float, on_terminal: bool = False) -> None:
        self._connection = Connection(route, timeout)
        self._connection.open()
        deadline = threading.Timer(timeout, self.close)  # Paramiko waits for these replies without one.
        deadline.start()
        try:
            with self._connection.explained("open a terminal" if on_terminal else "start a command"):
                self.channel: Channel = self._connection.client.get_transport().open_session()
                if on_terminal:
                    self.channel.get_pty(os.environ.get("TERM", "vt100"), *pty_size())
                self.channel.exec_command(command)
        except BaseException:
            self.close()
            raise
        finally:
            deadline.cancel()
        self.recv, self.settimeout = self.channel.recv, self.channel.settimeout

    def sendall(self, data: bytes) -> None:
        self.channel.sendall(memoryview(data))  # type: ignore[arg-type]  # Bytes are copied anew for each packet.

    def complaints(self) -> str:
        return self.channel.recv_stderr(1 << 20).decode(errors="replace") if self.channel.recv_stderr_ready() else ""

    def exit_status(self) -> int | None:
        deadline = time.monotonic() + 1
        while not self.channel.exit_status_ready() and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.channel.recv_exit_status() if self.channel.exit_status_ready() else None

    def close(self) -> None:
        # Closing a jump host's channel writes to it, which blocks when that link is full.
        closer = threading.Thread(target=self._connection.close, daemon=True)
        closer.start()
        closer.join(0.2)


def open_stream(route: Route, command: str, timeout: float) -> Stream:
    return _Command(route, command, timeout)


def interactive(route: Route, command: str, timeout: float) -> int:
    """Fabric's `run` would claim a vt100, treat the bytes as text, and keep them all."""
    with closing(_Command(route, command, timeout, on_terminal=True)) as running, ExitStack() as undo:
        channel, size = running.channel, pty_size()
        if os.isatty(0):  # Ctrl-C and Ctrl-Z are for the remote program.
            undo.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
        screen = undo.enter_context(open(1, "wb", closefd=False))
        sources = [channel.fileno(), 0]
        while True:
            ready = select.select(sources, [], [], 0.1)[0]
            if channel.fileno() in ready:
                if not screen.write(channel.recv(1 << 16)):
                    break
                screen.flush()
            if 0 in ready and (typed := os.read(0, 4096)):
                channel.sendall(typed)
            elif 0 in ready:
                sources.remove(0)
                channel.shutdown_write()
            if size != (size := pty_size()):
                channel.resize_pty(*size)
        status = channel.recv_exit_status()
        if status < 0 and not channel.get_transport().is_active():
            raise Failure(f"{route[-1].label}: the connection is lost.", "Connect again.")
        return status if status >= 0 else 255
