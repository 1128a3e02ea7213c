"""A remote command on the user's terminal, run by Fabric."""

import os
import queue
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fabric import Config
from fabric.runners import Remote
from invoke.context import Context
from invoke.terminals import pty_size
from paramiko import Channel, SSHConfig

from deployer.ssh.links import in_background


class _Session:
    """The channel as Fabric's runner gets it, with the user's kind of terminal in place of a vt100."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._resized: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def get_pty(self, width: int, height: int) -> None:
        self._channel.get_pty(os.environ.get("TERM", "vt100"), width, height)
        in_background(self._send_sizes)

    def resize_pty(self, width: int, height: int) -> None:
        # This runs in a signal handler. Sending from here deadlocks when the next signal comes during the send.
        self._resized.put(True)

    def _send_sizes(self) -> None:
        # Measured again here: a handler that the next one interrupts would deliver its older size last.
        while self._resized.get():
            self._channel.resize_pty(*pty_size())

    def close(self) -> None:
        self._resized.put(False)
        self._channel.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)


class _Runner(Remote):  # type: ignore[misc]
    def respond(self, buffer_: list[str]) -> None:
        buffer_.clear()  # Fabric would keep all output, and copy it anew for each kilobyte that follows.


def run_on_terminal(channel: Channel, command: str) -> int:
    """The command's exit status, or -1 when it gave none."""
    context = Context(
        Config(lazy=True, ssh_config=SSHConfig(), overrides={"create_session": lambda: _Session(channel)})
    )
    sys.stdout.flush()
    # Fabric handles text. Latin-1 carries every byte through it, even half a character.
    with (
        open(0, "rb", buffering=0, closefd=False) as keys,
        open(1, "w", encoding="latin-1", newline="", closefd=False) as screen,
        _raw_keys(),
    ):
        streams = {"in_stream": keys, "out_stream": screen, "err_stream": screen, "encoding": "latin-1"}
        return int(_Runner(context).run(command, pty=True, warn=True, echo_stdin=False, **streams).exited)


@contextmanager
def _raw_keys() -> Iterator[None]:
    """Let Ctrl-C and Ctrl-Z reach the remote program."""
    before = termios.tcgetattr(0) if os.isatty(0) else None
    if before:
        tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSADRAIN, before)
