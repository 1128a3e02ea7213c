"""A booted Laravel app that answers questions, so that one PHP boot serves many."""

from __future__ import annotations

import json
import os
import pkgutil
import select
import threading
import time
from contextlib import suppress
from functools import cached_property
from subprocess import Popen
from typing import Any, Mapping, Sequence

from ..protocol import cuts
from ..protocol.cuts import tail
from ..protocol.failure import Failure
from ..protocol.programs import log
from .commands import start
from .php import app as php

_MARK = b"\0deployer:"
# The scripts travel on stdin, so nothing of ours is written to the server.
_LOADER = 'eval("?>" . json_decode(fgets(STDIN)));'
# Or Symfony runs stty, for a command and for each line that it prints.
_SCREEN = {"COLUMNS": "80", "LINES": "50"}
_started_ahead: list[tuple[object, Popen[bytes]]] = []
_taking = threading.Lock()


def start_ahead(php: str, directory: str, env: Mapping[str, str] | None = None) -> None:
    """PHP itself, for the next such App. That is half of a boot, and reads nothing of the release."""
    with suppress(OSError):  # The App says why.
        _started_ahead.append(((php, directory, env or {}), _start([php], directory, env)))


def end_unused() -> None:
    while _started_ahead:
        with _started_ahead.pop()[1] as child:
            child.kill()


def _take(php: str, directory: str, env: Mapping[str, str] | None) -> Popen[bytes] | None:
    with _taking:
        kinds = [kind for kind, _ in _started_ahead]
        wanted = php, directory, env or {}
        return _started_ahead.pop(kinds.index(wanted))[1] if wanted in kinds else None


def _start(php: Sequence[str], directory: str, env: Mapping[str, str] | None) -> Popen[bytes]:
    argv = [*php, "-d", "display_errors=stderr", "-d", "memory_limit=-1", "-r", _LOADER]
    return start(argv, directory, {**_SCREEN, **(env or {})})


def php_source(script: str) -> str:
    return (pkgutil.get_data("deployer.agent", f"{script}.php") or b"").decode()


class App:
    """The modules in php/ have the questions that it answers."""

    def __init__(
        self,
        php: str,
        directory: str,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        command: Sequence[str] = ("artisan",),
        is_early: bool = False,
    ) -> None:
        """The app boots as if for `command`. With an empty one, only its autoloader is loaded.

        One that `is_early` needs only vendor/: it loads the autoloader, and then waits for `boot` or a question.
        """
        self.directory = directory
        self._is_waiting = True
        self._loaded: set[str] = set()
        self._unread = bytearray()
        self._unanswered = 0
        self._death: Failure | None = None
        log.debug("$ %s (boots the app in %s)", " ".join([*prefix, php]), directory)
        try:
            self._child = (None if prefix else _take(php, directory, env)) or _start([*prefix, php], directory, env)
        except OSError as error:
            fix = 'Set `php = "/usr/bin/php8.4"` (your PHP) in deploy.toml.' if error.filename == php else ""
            self._death = Failure(f"Could not start {php} in {directory}: {error.strerror}.", fix)
        else:
            self._send(php_source("php/helpers") + "?>" + php_source("php/serve"))
            self._send(command)
        if not is_early:
            self.boot()

    def boot(self) -> None:
        if self._is_waiting and not self._death:
            self._is_waiting = False
            self._send("boot")

    @cached_property
    def facts(self) -> php.Facts:
        return php.facts(self)

    @property
    def boots(self) -> bool:
        try:
            return bool(self.facts)
        except Failure:
            return False

    @property
    def has_ended(self) -> bool:
        return bool(self._death)

    @property
    def has_died(self) -> bool:
        """After a good boot, so that another may do better."""
        return bool(self._death) and "facts" in vars(self)

    def tell(self, script: str, closure: str, arguments: Mapping[str, object]) -> None:
        """Have it work on something while we do something else. The answer is dropped."""
        self.boot()
        if not self._death:
            code = None if script in self._loaded else php_source(f"php/{script}")
            self._loaded.add(script)
            self._send({"script": script, "code": code, "name": closure, "arguments": arguments})
            self._unanswered += 1

    def exchange(self, script: str, closure: str, arguments: Mapping[str, object], timeout: float) -> object:
        if self._death:
            raise self._death
        self.tell(script, closure, arguments)
        answer: dict[str, Any] = {}
        while self._unanswered and not answer.get("fatal"):
            answer, self._unanswered = self._receive(timeout), self._unanswered - 1
        if "error" in answer:
            failure = Failure(answer["error"], answer["fix"], answer["detail"])
            self._death = failure if answer["fatal"] else None
            raise failure
        return answer["value"]

    def artisan(self, command: str, parameters: Mapping[str, object] | None = None) -> str:
        log.debug("$ artisan %s (in %s)", command, self.directory)
        return php.artisan(self, command, parameters or {})

    def close(self) -> None:
        self._death = self._death or Failure(f"The app in {self.directory} was closed.")
        if hasattr(self, "_child"):
            with suppress(OSError):
                self._child.terminate()
                self._child.stdin.close()  # type: ignore[union-attr]

    def _send(self, request: object) -> None:
        assert self._child.stdin
        with suppress(OSError):  # If PHP has died, its output says why.
            self._child.stdin.write(json.dumps(request).encode() + b"\n")
            self._child.stdin.flush()

    def _receive(self, timeout: float) -> dict[str, Any]:
        assert self._child.stdout
        deadline, noise, unread = time.monotonic() + timeout, cuts.Output(cuts.MOST_LOGGED), self._unread
        while True:
            mark = unread.find(_MARK)
            # What the app printed by itself. Its last bytes may be the start of our mark.
            printed = mark if mark >= 0 else max(0, len(unread) - len(_MARK))
            noise.add(bytes(unread[:printed]))
            del unread[:printed]
            end = unread.find(b"\n") if mark >= 0 else -1
            if end >= 0:
                line = unread[len(_MARK) : end]
                del unread[: end + 1]
                return dict(json.loads(line))
            left = deadline - time.monotonic()
            readable = left > 0 and select.select([self._child.stdout], [], [], left)[0]
            chunk = os.read(self._child.stdout.fileno(), 1 << 20) if readable else b""
            if not chunk:
                noise.add(b"" if mark >= 0 else bytes(unread))
                how = "stopped" if readable else f"gave no answer in {timeout:g} s"
                said = noise.text() if readable else cuts.broken_off(noise.text())
                self._death = Failure(f"The app in {self.directory} {how}.", "", tail(said))
                self.close()
                raise self._death
            unread += chunk
