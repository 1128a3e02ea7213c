"""One verified login to a host."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from deployer.agent.failure import Failure
from deployer.ssh import hops
from deployer.ssh.settings import Settings, resolve_route

if TYPE_CHECKING:
    from paramiko import Channel

    from deployer.ssh.transport import Transport


def connect(destination: str, *, config: Path | None, timeout: float) -> "Connection":
    """Log in as `ssh [-F config] destination` would. `timeout` bounds each wait. Safe to call from many threads."""
    hops.preload()
    route = resolve_route(destination, config, timeout)
    return Connection(hops.reach(route, timeout), route[-1])


class Connection:
    """When the link dies or goes silent, its channels close: reads return b"" and writes raise OSError or EOFError."""

    def __init__(self, transport: "Transport", host: Settings) -> None:
        self._transport = transport
        self._host = host

    def open(self, command: str) -> "Channel":
        """Start a command without a pty. If the server refuses it, the channel closes with exit status -1."""
        from deployer.ssh.session import open_command

        return open_command(self._transport, self._host, command)

    def interactive(self, command: str) -> int:
        """Run a command on the user's terminal and return its exit status; as in ssh, 255 when a signal ended it."""
        from paramiko import SSHException

        from deployer.ssh.session import open_session
        from deployer.ssh.terminal import run_on_terminal

        label = self._host.label
        try:
            status = run_on_terminal(open_session(self._transport, self._host), command)
        except (SSHException, EOFError):
            if self._transport.active:
                raise Failure(
                    f"{label}: the server refused a terminal.",
                    "Check PermitTTY in sshd_config, and `restrict` or `no-pty` in authorized_keys.",
                ) from None
            status = -1
        if status < 0 and not self._transport.active:
            raise Failure(f"{label}: the connection is lost ({self._transport.last_words()}).", "Connect again.")
        return status if status >= 0 else 255

    def close(self) -> None:
        self._transport.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
