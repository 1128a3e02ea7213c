"""The one rule: whether something keeps a process alive, or it is a one-off. In doubt, it is a one-off."""

from __future__ import annotations

import os
import re
from typing import Sequence

from .procfs import Process
from .slots import Slot, last_command, wrapper_lines

_RESPAWNERS = re.compile(r"runsv$|s6-supervise|supervise$|PM2|monit$|circusd")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_LOOP = re.compile(r"\b(while|until|for)\b")
_OPEN_ENDED_LOOP = re.compile(r"\b(?:while|until)\b.*\bdone\b", re.DOTALL)
# Each runs one command, and ends when that does.
_PASSES_ON = re.compile(r"(sudo|su|runuser|flock|timeout|time|tini|dumb-init|npm|npx|yarn|pnpm|composer)\b")


def keeps_alive(slot: Slot, command: str) -> bool:
    """For a command that we do not know. A scheduler's run is a one-off, whatever starts the next."""
    return (slot.respawns or slot.is_service) and command != "schedule:run"


def ends_with_it(lineage: Sequence[Process], main_pid: int) -> bool:
    """For a process and its ancestors: whether the manager's main process would end if it did."""
    for child, parent in zip(lineage, [*lineage[1:], None]):
        if child.pid == main_pid:
            return True
        if not parent or not _waits_only_for(parent, child):
            break
    return False


def _waits_only_for(parent: Process, child: Process) -> bool:
    if os.path.basename(parent.argv[0]) not in _SHELLS:
        return any(_PASSES_ON.match(os.path.basename(word)) for word in parent.argv[:2])
    named = {os.path.basename(word) for word in last_command(_script_of(parent))}
    # The rest may come from variables.
    given = [os.path.basename(word) for word in child.argv if not word.startswith("-")]
    return bool(given) and set(given[1:3] or given) <= named


def _script_of(shell: Process) -> list[str]:
    return [" ".join(shell.argv[1:]), *wrapper_lines(shell.argv[1:], f"/proc/{shell.pid}/cwd")]


def is_scheduler(process: Process) -> bool:
    return os.path.basename(process.argv[0]).lower() in ("cron", "crond") or any(
        word.startswith("schedule:") or " schedule:finish " in word for word in process.argv[:4]
    )


def respawner(ancestors: Sequence[Process]) -> str:
    """What else would start a known kind again."""
    for process in ancestors:
        program = os.path.basename(process.argv[0].partition(" ")[0])  # PM2's title ends in a path.
        if _RESPAWNERS.match(program):
            return program
        if _LOOP.search(_shell_script(process)):
            return "a shell loop"
    return ""


def commands_in_own_directory(process: Process) -> list[str]:
    """The artisan commands that a shell loop runs where it started, wherever `current` has gone since."""
    body = "".join(_OPEN_ENDED_LOOP.findall(_shell_script(process)))
    return [] if re.search(r"\b(cd|pushd)\s", body) else re.findall(r"\s(?:\./)?artisan\s+([\w:-]+)", body)


def _shell_script(process: Process) -> str:
    return " ".join(_script_of(process)) if os.path.basename(process.argv[0]) in _SHELLS else ""
