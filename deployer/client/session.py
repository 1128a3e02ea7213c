"""The agent on one host, from the login to its result."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from deployer.client import bundle
from deployer.client.loader import READY
from deployer.client.logins import log_in
from deployer.config.load import Project
from deployer.protocol import wire
from deployer.protocol.calls import Hello
from deployer.protocol.cuts import tail
from deployer.protocol.failure import Failure
from deployer.protocol.link import Link
from deployer.transport.stream import Stream

_MOST_NOISE = 1 << 20
_OLD_PYTHON, _NOT_FOUND = 38, 127


class Session:
    """Messages can be emitted at once: they wait in the link until the agent has started."""

    def __init__(self, project: Project, host: str, on_message: Callable[[str, object], None]) -> None:
        self.host = host
        self.is_started = False
        self._project, self._on_message = project, on_message
        self._stream: Stream
        self._closing: Future[None] = Future()
        self._unread = bytearray()
        self.link = Link(self._read, self._write, project.config.ssh.timeout, lambda message: on_message(host, message))

    def start(self, hello: Hello) -> None:
        login = log_in(self._project, self.host)
        threading.Thread(target=self._start, args=(hello, login), daemon=True).start()

    def close(self) -> None:
        self.link.close_pipe()
        if not self._closing.done():
            self._closing.set_result(None)

    def _start(self, hello: Hello, login: Future[Stream]) -> None:
        try:
            self._stream = login.result()
            self._closing.add_done_callback(lambda _: self._stream.close())  # At once, if we were closed meanwhile.
            self._stream.settimeout(self._project.config.ssh.timeout)
            self._await(bundle.GREETING)
            payload = b"" if self._read(1) == b"\1" else bundle.payload()
            with suppress(OSError, EOFError):  # If the agent did not start, its output says why.
                self._write(payload + wire.encode(hello))
            self.link.start_speaking()  # The first call need not wait a round trip for the agent.
            self._await(READY)
        except Exception as error:
            self._on_message(self.host, Failure.of(error))
        else:
            self._stream.settimeout(None)
            self.link.start_listening()
            self.is_started = True

    def _await(self, mark: bytes) -> None:
        """Skip what the account's shell prints when it starts."""
        with suppress(TimeoutError):
            while mark not in self._unread and len(self._unread) < _MOST_NOISE and self._fill():
                pass
        if mark in self._unread:
            del self._unread[: self._unread.index(mark) + len(mark)]
            return
        python, said = self._project.config.ssh.python, tail(self._unread.decode(errors="replace") + self.complaints())
        code = self._stream.exit_status()
        if code in (_OLD_PYTHON, _NOT_FOUND):
            fix = "Install python3 there, or name its path as `ssh.python` in deploy.toml."
            raise Failure(f"{self.host} has no Python 3.8 or later as `{python}`.", fix, said)
        fix = f"Check that `ssh {self.host} {python} -V` works, and that the shell's start-up files read no input."
        raise Failure(f"The agent did not start on {self.host}.", fix, said)

    def complaints(self) -> str:
        """What was written to stderr."""
        return self._stream.complaints()

    def _fill(self) -> bool:
        chunk = self._stream.recv(1 << 18)
        self._unread += chunk
        return bool(chunk)

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size and self._fill():
            pass
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def _write(self, data: bytes) -> None:
        self._stream.sendall(data)
