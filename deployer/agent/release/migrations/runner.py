"""The process that runs `artisan migrate`. See php/migrate.php."""

from __future__ import annotations

import json
import os
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Mapping

from ....protocol.cuts import CUT, read_text, tail
from ....protocol.failure import Failure
from ....protocol.programs import log
from ...app import php_source
from ...php.edge import typed

_ANSWER_SECONDS = 120
_LOADER = (
    '$agent = fopen("php://fd/%d", "r+"); stream_set_timeout($agent, 1 << 24); $given = json_decode(fgets($agent));'
    '$main = eval("?>$given[0]"); exit($main($agent, $given[1], $given[2]));'
)
# Copies PHP's output to the log, and at 4 MB keeps only the last one. It outlives us, and a full disk, as PHP does.
_SCRIBE = f"""
import contextlib, os
while chunk := os.read(0, 1 << 16):
    with contextlib.suppress(OSError):
        if (size := os.fstat(1).st_size) + len(chunk) > 4 << 20:
            chunk = b"{CUT}" + os.pread(1, 1 << 20, size - (1 << 20)) + chunk
            os.ftruncate(1, 0)
        os.write(1, chunk)
"""


@dataclass
class Statement:
    """A change to the schema, which waits for our word."""

    migration: str
    connection: str
    sql: str
    holds_locks: bool


@dataclass
class Failed:
    has_lasting: bool  # Some change of the failed migration stays.
    is_locked: bool


class Runner:
    """It boots at once, and migrates when told to. From then on nothing that happens to us ends it: it writes to a
    file, and holds the site's lock for as long as it runs.
    """

    def __init__(self, php: str, directory: str, output: str, lock: int, patience: float) -> None:
        self._output, self._unread, self._has_booted = output, b"", False
        self.has_started = False
        self._socket, theirs = socket.socketpair()
        with open(os.open(output, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600), "wb") as file:
            argv = [sys.executable, "-I", "-S", "-c", _SCRIBE]
            self._scribe = subprocess.Popen(
                argv, cwd="/", stdin=subprocess.PIPE, stdout=file, stderr=file, start_new_session=True
            )
        assert self._scribe.stdin
        # Otherwise PHP ends at an `echo` that nobody reads.
        argv = [php, "-d", "ignore_user_abort=1", "-r", _LOADER % theirs.fileno()]
        with theirs, self._scribe.stdin as pipe:
            self._child = subprocess.Popen(
                [*argv, "--", "artisan", "migrate", "--force"],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
                pass_fds=[lock, theirs.fileno()],
            )
        self._send([php_source("php/migrate"), php_source("php/database"), patience])

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def output(self) -> str:
        with suppress(subprocess.TimeoutExpired):  # Its last words say why it failed.
            self._scribe.wait(5 if self.exit_code else 0)
        return read_text(self._output)

    def await_boot(self) -> None:
        if not self._has_booted:
            self._answer()
            self._has_booted = True

    def exchange(self, script: str, closure: str, arguments: Mapping[str, object], timeout: float) -> object:
        """It has php/database.php alone. Before it migrates, or while it awaits our word."""
        self.await_boot()
        self._send({"question": closure, "arguments": arguments})
        answer = self._answer()
        if "error" in answer:
            raise Failure(
                "The database could not be asked about its tables.", "Check that it is running.", answer["error"]
            )
        return answer["value"]

    def start(self, options: Mapping[str, object]) -> None:
        self.await_boot()
        self.has_started = True
        log.debug("$ artisan migrate %s", options)
        self._send({"options": {"--force": True, "--no-interaction": True, **options}})

    def event(self, seconds: float) -> Statement | Failed | None:
        """Each needs a `reply`."""
        said = self._receive(seconds)
        return typed(said["event"], said, globals()) if said else None

    def reply(self, refusal: str | None = None, again: bool = False) -> None:
        self._send({"refusal": refusal, "again": again})

    def _receive(self, seconds: float) -> dict[str, Any] | None:
        deadline = time.monotonic() + seconds
        while b"\n" not in self._unread:
            if not select.select([self._socket], [], [], max(0, deadline - time.monotonic()))[0]:
                return None
            chunk = b""
            with suppress(ConnectionError):
                chunk = self._socket.recv(1 << 20)
            if not chunk:
                with suppress(subprocess.TimeoutExpired):
                    self._child.wait(seconds)
                return None
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # If PHP has died, its output says why.
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def close(self) -> None:
        """One that has not started to migrate then leaves."""
        self._socket.close()

    def _answer(self) -> dict[str, Any]:
        answer = self._receive(_ANSWER_SECONDS)
        if answer is None:
            raise Failure("artisan migrate stopped answering.", "Run it locally to see why.", tail(self.output))
        return answer
