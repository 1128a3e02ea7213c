"""Small tools for the machine that the lab runs on."""

import fcntl
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class LabError(Exception):
    """The lab could not do what it was asked."""


def call(*argv: str | Path, stdin: str = "", cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Run a program on this machine and return its output."""
    done = subprocess.run(argv, input=stdin, cwd=cwd, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise LabError(f"{' '.join(map(str, argv))} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def wait_until(condition: Callable[[], T | None], timeout: float = 60, what: str = "the condition") -> T:
    """Poll until the condition gives a true value, and return that value."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
