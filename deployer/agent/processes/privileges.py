"""Acting on another account's processes, where `sudo -n` allows it."""

from __future__ import annotations

import os
import pwd
import signal
import subprocess
from contextlib import suppress
from functools import lru_cache
from typing import Sequence

from ...protocol import programs
from .. import commands
from . import procfs
from .procfs import Process


@lru_cache(maxsize=None)
def user_name(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return f"#{uid}"


@lru_cache(maxsize=None)
def sudo_for(uid: int, harmless: tuple[str, ...], or_root: bool = True) -> tuple[str, ...] | None:
    """The words that run a program as that account. `sudo -l` also lists what needs a password, so we try it."""
    prefixes = [("sudo", "-n", "-u", user_name(uid)), *([("sudo", "-n")] if or_root and uid else [])]
    return next((prefix for prefix in prefixes if commands.run([*prefix, *harmless]).ok), None)


def links(process: Process) -> list[str] | None:
    targets = procfs.links(process.pid)
    prefix = sudo_for(process.uid, ("readlink", "/proc/self/cwd")) if targets is None else None
    if prefix is None:
        return targets
    # Each target ends with a NUL. What follows the last one is sudo's own chatter, if any.
    output = commands.run([*prefix, "readlink", *procfs.link_paths(process.pid), "-z"]).output
    return [target.rpartition("\n")[2] for target in output.split("\0")[:-1]]


def is_own(process: Process) -> bool:
    return os.geteuid() in (0, process.uid)


def kill_prefix(process: Process) -> tuple[str, ...] | None:
    return () if is_own(process) else sudo_for(process.uid, ("kill", "-l"))


def may_signal(process: Process) -> bool:
    return kill_prefix(process) is not None


def send(process: Process, number: signal.Signals) -> bool:
    """Signal a process. False when we may not."""
    prefix = kill_prefix(process)
    if prefix:
        return commands.run([*prefix, "kill", f"-{number.name[3:]}", str(process.pid)]).ok or procfs.has_ended(process)
    if prefix is not None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)
        programs.log.debug("$ kill -%s %d", number.name[3:], process.pid)
    return prefix is not None


class Suspension:
    """Keeps a process stopped. A watcher resumes it when its pipe closes, so also when the agent is killed."""

    def __init__(self, process: Process, prefix: Sequence[str]) -> None:
        resume = [*prefix, "kill", "-CONT", str(process.pid)]
        self._watcher = subprocess.Popen(
            ["sh", "-c", 'read -r _; "$@"', "sh", *resume],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        send(process, signal.SIGSTOP)

    def end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._watcher.communicate(timeout=10)
