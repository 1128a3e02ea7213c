"""Running programs on the server, each with a deadline."""

from __future__ import annotations

import logging
import os
import shlex
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, Callable, Mapping, NamedTuple, Sequence

from . import cuts
from .failure import Failure

log = logging.getLogger("deployer")
TIMED_OUT = 124
NOT_FOUND = 127
# Below sshd, bash would read ~/.bashrc again, which may print, fail or change the directory.
STRICT_SHELL = ("bash", "--norc", "-euo", "pipefail", "-c")
# Set by the agent, so that a cancelled deploy does not wait for a long build to end.
should_abandon: Callable[[], bool] = bool


class Result(NamedTuple):
    code: int
    output: str

    @property
    def ok(self) -> bool:
        return self.code == 0


def start(argv: Sequence[str], cwd: str, env: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
    """In a session of its own, with `env` added to ours, and with stdout and stderr on one pipe."""
    return subprocess.Popen(
        argv,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def run(
    argv: Sequence[str],
    cwd: str = "/",
    env: Mapping[str, str] | None = None,
    timeout: float = 30,
    stdin: bytes = b"",
) -> Result:
    """Run a program, with `env` added to ours. Its stdout and stderr come back as one text, or the end of it."""
    log.debug("$ %s", shlex.join(argv))
    try:
        child = start(argv, cwd, env)
    except OSError as error:
        return Result(NOT_FOUND, f"{argv[0]}: {error.strerror}")
    deadline, output = time.monotonic() + timeout, cuts.Output()
    reader = threading.Thread(target=output.drain, args=(child.stdout,), daemon=True)
    reader.start()
    threading.Thread(target=_feed, args=(child.stdin, stdin), daemon=True).start()
    while True:
        reader.join(0.2)
        with suppress(subprocess.TimeoutExpired):
            if not reader.is_alive():
                return Result(child.wait(0.2), output.text())
        if time.monotonic() > deadline or should_abandon():
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            return stopped(output.text(), timeout)


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(data)


def stopped(so_far: str, timeout: float) -> Result:
    return Result(TIMED_OUT, f"{cuts.broken_off(so_far)}\nStopped: it was allowed {timeout:g} s.")


def require(result: Result, what: str, fix: str = "") -> str:
    """The output of a program that had to succeed."""
    log.debug("%s", result.output.rstrip())
    if not result.ok:
        raise Failure(f"{what} failed with exit code {result.code}.", fix, tail(result.output))
    return result.output


def tail(text: str, lines: int = 25) -> str:
    return "\n".join(cuts.beginning(line, 500) for line in list(filter(str.strip, text.splitlines()))[-lines:])


def read_text(path: str, last_bytes: int = 1 << 20, after: int = 0) -> str:
    """The end of a file, from no earlier than offset `after`. Empty when it cannot be read."""
    if not os.path.isfile(path):  # A log may be a pipe or a terminal.
        return ""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data, is_cut = cuts.read_from(file, max(size - last_bytes, after if after <= size else 0), last_bytes)
            return cuts.resumed(data) if is_cut and data else data.decode(errors="replace")
    except OSError:
        return ""
