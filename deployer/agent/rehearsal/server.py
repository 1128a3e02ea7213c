"""A release behind PHP's built-in web server, for us alone, so that its pages run as a web request does."""

from __future__ import annotations

import json
import os
import re
import select
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from typing import TYPE_CHECKING, Mapping, NamedTuple, Sequence
from urllib.parse import urlsplit

from ...protocol import cuts
from ...protocol.failure import Failure
from ..app import php_source
from ..commands import start
from ..php import edge
from ..web import http
from . import CannotServe

if TYPE_CHECKING:
    from ..context import Context

# Times `health.timeout`, since nothing is compiled or cached yet.
_COLD = 3
# The shell ends the server when our pipe closes, so also when the agent is killed.
_KEEPER = '"$@" & exec >&- 2>&-; read -r _; kill -9 $!; wait; rm -r "$0"'
_SETTINGS = (
    *("display_errors=0", "memory_limit=512M", "opcache.preload=", "opcache.jit=off"),
    *("opcache.optimization_level=0", "opcache.file_update_protection=0"),
    *("opcache.validate_timestamps=1", "opcache.revalidate_freq=0"),
)


@dataclass
class Thrown:
    kind: str
    message: str
    file: str
    line: int  # In a view, as compiled.
    is_bug: bool  # An Error, and not an Exception.


@dataclass
class Seen:
    """What router.php records of one request."""

    uses_database: bool
    scripts: list[str]
    error: Thrown | None = None


class Visit(NamedTuple):
    answer: http.Answer  # Its status is 0 if there was none, and its body then says why.
    thrown: Thrown | None = None
    uses_database: bool = False


def _stamp(path: str) -> object:
    """OPcache goes by the mtime alone, which two versions of a package may share."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_ctime_ns
    return None


class Server:
    def __init__(self, context: Context, release: str) -> None:
        self._php, self._timeout = context.php, context.config.health.timeout * _COLD
        self._token, self.public = os.urandom(16).hex(), f"{context.site.release(release)}/public"
        self._child: subprocess.Popen[bytes] | None = None
        self._is_running = False
        self._compiled: dict[str, object] = {}
        self._seen: list[Seen] = []
        self.scripts: dict[str, None] = {}  # Those of vendor/ that its pages have needed, in their order.

    def warm(self, scripts: Sequence[str]) -> None:
        """Compile them without running any, which is most of a first page's time. And again, those that changed."""
        before, self._compiled = self._compiled, {name: _stamp(f"{self.public}/../vendor/{name}") for name in scripts}
        changed = [name for name in scripts if not self._is_running or before.get(name) != self._compiled[name]]
        try:
            self._send({"compile": changed, "server": {"DOCUMENT_ROOT": self.public}}, "http://localhost/", {})
        except (Failure, OSError, HTTPException):
            self.close()  # A visit starts afresh, and says what is wrong.

    def visit(self, url: str, base_path: str, headers: Mapping[str, str]) -> Visit:
        self._seen = []
        try:
            answer = http.follow(url, headers, partial(self._ask, base_path))
        except CannotServe:
            raise
        except Failure:
            answer = http.Answer(http.shown(url), 0, {}, "redirects in a circle")
        except (OSError, HTTPException) as error:
            self.close()
            why = f"gave no answer in {self._timeout:g} s" if isinstance(error, socket.timeout) else "made PHP crash"
            answer = http.Answer(http.shown(url), 0, {}, why)
        errors = [seen.error for seen in self._seen if seen.error]
        thrown = next((error for error in errors if error.is_bug), errors[-1] if errors else None)
        return Visit(answer, thrown, any(seen.uses_database for seen in self._seen))

    def close(self, seconds: float = 5) -> None:
        """And wait that long for it to end."""
        if self._child and self._child.stdin:
            self._is_running = False
            self._child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)

    def _ask(self, base_path: str, url: str, headers: Mapping[str, str]) -> http.Answer:
        parts, deadline = urlsplit(url), time.monotonic() + self._timeout
        is_secure = parts.scheme == "https"
        variables = {
            "DOCUMENT_ROOT": self.public,
            "SCRIPT_FILENAME": f"{self.public}/index.php",
            **dict.fromkeys(["SCRIPT_NAME", "PHP_SELF"], f"{base_path}/index.php"),
            "SERVER_NAME": parts.hostname,
            "SERVER_PORT": str(parts.port or (443 if is_secure else 80)),
            "REQUEST_SCHEME": parts.scheme,
            **({"HTTPS": "on"} if is_secure else {}),
        }
        answer = self._send({"server": variables}, url, headers)
        # What runs after the response may take longer, and is no visitor's concern.
        while not os.path.exists(f"{self._scratch}/seen") and self._drain.is_alive() and time.monotonic() < deadline:
            time.sleep(0.001)
        try:
            self._seen.append(edge.typed("Seen", json.loads(cuts.read_text(f"{self._scratch}/seen")), globals()))
            self.scripts.update(dict.fromkeys(self._seen[-1].scripts))
            os.unlink(f"{self._scratch}/seen")
        except ValueError:
            self.close()
        return answer

    def _send(self, given: Mapping[str, object], url: str, headers: Mapping[str, str]) -> http.Answer:
        try:
            if not self._is_running:
                self._start()
            with open(f"{self._scratch}/request", "w") as request:
                json.dump({"token": self._token, **given}, request)
            stream = socket.create_connection(("127.0.0.1", self._port), self._timeout)
        except OSError as error:
            raise CannotServe(f"The pages cannot be rehearsed: {Failure.of(error).message}") from None
        door, sent = http.Door("127.0.0.1", self._port, False), {**headers, "X-Deployer-Rehearsal": self._token}
        return http.exchange(stream, door, url, sent)

    def _start(self) -> None:
        # In memory if possible, since the disk may be full.
        self._scratch = f"{'/dev/shm' if os.access('/dev/shm', os.W_OK) else '/tmp'}/deployer-{os.urandom(8).hex()}"
        os.mkdir(self._scratch, 0o700)
        settings = [word for setting in _SETTINGS for word in ("-d", setting)]
        argv = [self._php, *settings, "-S", "127.0.0.1:0", f"{self._scratch}/router.php"]
        try:
            with open(argv[-1], "w") as router:
                router.write(php_source("php/rehearsal/router"))
            self._child = start(["sh", "-c", _KEEPER, self._scratch, *argv], self._scratch, None)
        except OSError:
            shutil.rmtree(self._scratch)
            raise
        assert self._child.stdout
        said, pipe = b"", self._child.stdout
        while not (found := re.search(rb"//127\.0\.0\.1:(\d+)\)", said)):
            chunk = os.read(pipe.fileno(), 4096) if select.select([pipe], [], [], self._timeout)[0] else b""
            if not chunk:
                self.close()
                detail = said.decode(errors="replace")
                raise CannotServe("The pages cannot be rehearsed: PHP's built-in server did not start.", "", detail)
            said += chunk
        self._port, self._is_running = int(found[1]), True
        self._drain = threading.Thread(target=cuts.Output().drain, args=(pipe,), daemon=True)
        self._drain.start()
