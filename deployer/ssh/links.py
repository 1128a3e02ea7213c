"""The byte stream under a connection: TCP or a ProxyCommand. Needs no Paramiko, so it opens while that loads."""

import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from deployer.agent.failure import Failure
from deployer.ssh.environment import without_secrets
from deployer.ssh.settings import Settings

if TYPE_CHECKING:
    from paramiko import Channel

# Sent as soon as a link opens, so that the server's answer is waiting when we are ready for it.
GREETING = b"SSH-2.0-artisan_deployer\r\n"
T = TypeVar("T")


@dataclass(frozen=True)
class Link:
    stream: "socket.socket | Channel"
    close: Callable[[], None]  # never blocks
    complaints: Callable[[], str] = str  # what a ProxyCommand printed


def in_background(work: Callable[[], T]) -> Future[T]:
    """For a call that has no deadline of its own. Its thread never holds up the program's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def open_link(host: Settings, timeout: float) -> Link:
    link = _proxy_command(host) if host.get("proxycommand") else _tcp(host, timeout)
    with suppress(OSError):  # the handshake reports a dead link
        link.stream.sendall(GREETING)
    return link


def _tcp(host: Settings, timeout: float) -> Link:
    family = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(host.get("addressfamily"), socket.AF_UNSPEC)
    try:
        lookup = in_background(lambda: socket.getaddrinfo(host.hostname, host.port, family, socket.SOCK_STREAM))
        addresses = lookup.result(timeout)
    except (OSError, UnicodeError) as error:
        raise Failure(
            f"{host.label}: cannot find the address of {host.hostname}: {str(error) or 'DNS did not answer'}.",
            "Check the spelling, or give it a HostName in your ssh config.",
        ) from None
    reason = ""
    for family, kind, _, _, address in addresses:
        stream = None
        try:
            stream = socket.socket(family, kind)
            stream.settimeout(timeout / len(addresses))
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if source := host.get("bindaddress"):
                stream.bind((source, 0))
            stream.connect(address)
            break
        except OSError as error:
            reason = error.strerror or f"no answer within {timeout:g} s"
            if stream:
                stream.close()
    else:
        raise Failure(
            f"{host.label}: cannot connect to {host.hostname} port {host.port}: {reason}.",
            "Check that the server is up, that sshd listens on that port, and that no firewall is in the way.",
        )
    return Link(stream, stream.close)


def _proxy_command(host: Settings) -> Link:
    if host.enabled("proxyusefdpass"):
        raise Failure(f"{host.label}: ProxyUseFdpass is not supported.", "Use a ProxyCommand that relays the bytes.")
    command = "exec " + host.expand(host.get("proxycommand"))
    ours, theirs = socket.socketpair()
    errors = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the link)
    with theirs:
        # Ctrl-C must leave the link up, for the clean-up that follows it.
        process = subprocess.Popen(
            ["/bin/sh", "-c", 'trap "" INT; exec "$0" -c "$1"', os.environ.get("SHELL") or "/bin/sh", command],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=errors,
            env=without_secrets(),
        )

    def reap() -> None:
        # A moment to pass on the last bytes and leave by itself.
        for stop in (process.terminate, process.kill):
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
            stop()
        process.wait()

    def close() -> None:
        ours.close()
        errors.close()
        threading.Thread(target=reap, daemon=False).start()

    return Link(ours, close, lambda: os.pread(errors.fileno(), 4096, 0).decode(errors="replace").strip())
