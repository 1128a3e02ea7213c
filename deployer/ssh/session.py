"""Logging in over a link, and opening channels. Importing this loads Paramiko."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from paramiko import Channel, ChannelException, SSHException

from deployer.agent.failure import Failure
from deployer.ssh import key_agent
from deployer.ssh.links import Link, in_background
from deployer.ssh.login import Login
from deployer.ssh.settings import Settings
from deployer.ssh.transport import Dropped, Transport

__all__ = ["Dropped", "log_in", "open_command", "open_session", "open_tunnel"]


def log_in(link: Link, host: Settings, timeout: float) -> Transport:
    close = link.close
    try:
        transport = Transport(link, host, timeout)
        close = transport.end
        transport.handshake()
        Login(transport, host, timeout).run()
    except BaseException:
        close()
        raise
    return transport


def open_session(transport: Transport, host: Settings) -> Channel:
    with _explained(transport, host, "start a command", "Check MaxSessions in the server's sshd_config."):
        channel = _open(transport, "session")
        if agent := host.forwarded_agent:
            serve = partial(key_agent.serve, agent, transport.proof)
            channel.request_forward_agent(lambda incoming: in_background(partial(serve, incoming)))
        return channel


def open_command(transport: Transport, host: Settings, command: str) -> Channel:
    channel = open_session(transport, host)
    with _explained(transport, host, "start a command"):
        transport.start_command(channel, command)
    return channel


def open_tunnel(transport: Transport, host: Settings, to_host: str, to_port: int) -> Channel:
    fix = (
        "Check that something listens there, and that forwarding is allowed: "
        "AllowTcpForwarding and PermitOpen in sshd_config, `restrict` in authorized_keys."
    )
    with _explained(transport, host, f"reach {to_host} port {to_port}", fix):
        return _open(transport, "direct-tcpip", (to_host, to_port), ("127.0.0.1", 0))


def _open(transport: Transport, kind: str, *addresses: tuple[str, int]) -> Channel:
    # Paramiko's own timeout does not cover sending the request.
    opening: Future[Channel] = in_background(lambda: transport.open_channel(kind, *addresses))
    return opening.result(transport.channel_timeout)


@contextmanager
def _explained(transport: Transport, host: Settings, action: str, if_refused: str = "") -> Iterator[None]:
    try:
        yield
    except (SSHException, EOFError, OSError) as error:
        fix = f"Check the network and the server, and try `{host.command}`."
        if not transport.active:
            cause = f"the connection is lost ({transport.last_words()})"
        elif isinstance(error, TimeoutError) or "Timeout" in str(error):
            cause = f"no answer within {transport.channel_timeout:g} s"
        else:
            forbidden = isinstance(error, ChannelException) and error.code == 1
            cause, fix = "sshd does not allow it" if forbidden else "it was refused", if_refused or fix
        raise Failure(f"{host.label}: cannot {action}: {cause}.", fix) from None
