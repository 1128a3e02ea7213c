"""Running programs on the server, each with a deadline."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, Callable, Mapping, Sequence

from ..protocol import cuts
from ..protocol.programs import NOT_FOUND, Result, log, stopped

# Set by the agent, so that a cancelled deploy does not wait for a long build to end.
should_abandon: Callable[[], bool] = bool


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
            reader.join(1)  # Until all have died, they keep the release that they ran in from being removed.
            return stopped(output.text(), timeout)


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(data)
