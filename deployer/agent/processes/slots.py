"""A slot is one thing that a process manager keeps running: a Supervisor process, or a systemd unit."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from signal import Signals
from typing import Protocol, Sequence

from ...protocol.cuts import read_text
from ..site.paths import Site
from . import kinds
from .kinds import Invocation, Kind
from .procfs import Process

RUNNING, RESPAWNING, STOPPED, GAVE_UP = "running", "respawning", "stopped", "gave up"
UNSEEN = "not seen"  # Supervisor's log is closed to us, or does not go back so far.
_LARGEST_WRAPPER = 1 << 16


class Launch:
    """What a manager's command line, and the wrapper script behind it, say about the site."""

    def __init__(self, site: Site, command: str, directory: str) -> None:
        self.command, self.directory = command, directory
        lines = [command, *wrapper_lines(_words(command), directory)]
        known = (found for found in (kinds.parse(_words(line)) for line in lines) if found and found.kind.is_known)
        self.invocation: Invocation | None = next(known, None) or _run_by(site, last_command(lines))
        itself = kinds.parse_process(_words(command) or [""])
        self.is_wrapped = not itself or itself != self.invocation
        words = [word for line in lines for word in _words(line)]
        bases = [directory or "/", *(word for word in words if word.startswith("/") and os.path.isdir(word))]
        paths = [os.path.join(base, word) for base in bases for word in ("", *words)]
        routes = {site.route(path) for path in paths if "current" in path or "releases" in path} - {None}
        self.is_ours = bool(routes)
        # A wrapper could name a release in passing, or compute one; only a literal that exists is sure to be a pin.
        script = os.path.join(directory, self.invocation.script) if self.invocation else ""
        route = site.route(script) or (None if "current" in routes else next(iter(routes), None))
        self.pinned_to = route if route != "current" and route and os.path.isdir(f"{site.root}/{route}") else None
        self.is_elsewhere = not routes and (os.path.isabs(script) or (self.is_wrapped and len(bases) > 1))


def _words(line: str) -> list[str]:
    return re.findall(r"[^\s;&|()<>]+", re.sub("[\"']", "", line))


def last_command(lines: Sequence[str]) -> list[str]:
    """The words of the command with which a script ends."""
    commands = (_words(command) for line in lines for command in re.split(r";|&&|\|\||\n", line))
    return [[], *(words for words in commands if words and words[0] not in ("exit", "fi"))][-1]


def _run_by(site: Site, words: Sequence[str]) -> Invocation | None:
    """What a command runs that may be in the site. Past its first word, a path alone may be any argument."""
    found = [kinds.parse(words), *(kinds.parse_process(words[index:]) for index in range(len(words)))]
    for index, invocation in enumerate(found):
        is_run = invocation and (index <= 1 or invocation.script != words[index - 1])
        if invocation and is_run and (not os.path.isabs(invocation.script) or site.route(invocation.script)):
            return invocation
    return None


def wrapper_lines(words: Sequence[str], directory: str) -> list[str]:
    """The lines of the shell scripts among a command's words."""
    lines = []
    for path in (os.path.join(directory or "/", word) for word in words):
        if os.path.isfile(path) and os.path.getsize(path) < _LARGEST_WRAPPER:
            text = read_text(path).replace("\\\n", " ")
            if re.match(r"#!.*sh\b", text) or path.endswith(".sh"):
                lines += [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    return lines


@dataclass
class Slot:
    manager: Manager
    name: str
    launch: Launch
    config_file: str
    user: str
    wanted: bool  # The manager is set to run it.
    respawns: bool  # Also after a clean exit.
    is_service: bool = False  # It is started at boot, and again after a failure.
    stop_signal: str = "TERM"
    stops_group: bool = False  # Its children get that signal too.
    state: str = UNSEEN
    pid: int = 0
    stop_timeout: float = 0
    respawn_delay: float = 0
    start_limit: tuple[int, float] | None = None  # So many starts in so many seconds.
    settings: dict[str, str] = field(default_factory=dict)  # All that the manager says of it, in its own words.
    exits: dict[int, int] = field(default_factory=dict)  # Exit codes by pid, negative for a signal.

    @property
    def group(self) -> str:
        """Supervisor's group, or the unit without its instance."""
        return re.split(r"[:@]|\.service$", self.name)[0]

    @property
    def kind(self) -> Kind | None:
        return self.launch.invocation.kind if self.launch.invocation else None

    @property
    def is_down(self) -> bool:
        """And its manager will not start it again by itself."""
        return self.state in (STOPPED, GAVE_UP)

    @property
    def last_exit(self) -> int | None:
        return next(reversed(self.exits.values()), None)

    @property
    def has_crashed(self) -> bool:
        """At its last exit. A signal is no crash: it is how a restart ends a daemon."""
        return self.state == GAVE_UP or (self.last_exit or 0) > 0

    @property
    def kills_leftovers(self) -> bool:
        """Whether its children are killed once its main process has ended."""
        return self.settings.get("KillMode") in ("control-group", "mixed")


def is_called(patterns: Sequence[str], invocation: Invocation | None, slot: Slot | None) -> bool:
    """By its command, or as its manager calls it or its group."""
    names = [slot.name, slot.group, slot.name.partition(":")[2], slot.name.rpartition(".service")[0]] if slot else []
    if invocation:
        names += [invocation.kind.command, str(invocation), " ".join([invocation.kind.command, *invocation.arguments])]
    return any(fnmatchcase(name, pattern.strip()) for pattern in patterns for name in names if name)


def signal_name(setting: str) -> str:
    """A manager's stop signal, by name or number. Never KILL, which lets nothing finish."""
    wanted = setting.strip().upper()
    named = (each.name[3:] for each in Signals if wanted in (each.name, each.name[3:], str(each.value)))
    return next((name for name in named if name != "KILL"), "TERM")


class Manager(Protocol):
    name: str
    slots: list[Slot]
    respawn_setting: str
    refresh_seconds: float

    def refresh(self) -> None: ...

    def slot_of(self, lineage: Sequence[Process]) -> tuple[Slot | None, Process] | None:
        """For a process and its ancestors: its slot if we know it, and the process that the manager started."""

    def can_start(self, slot: Slot) -> bool:
        """For a slot that is running. It changes nothing."""

    def forget_starts(self, slot: Slot) -> bool:
        """Clear the count behind its `start_limit`."""

    def start(self, slot: Slot) -> str:
        """Start it, without waiting for it. Returns why not, as far as that is known yet."""

    def why_down(self, slot: Slot) -> str:
        """For a slot that is down."""
        return f"{self.name} {'has it stopped' if slot.state == STOPPED else 'gave up on it'}"

    def start_command(self, slots: Sequence[Slot]) -> str: ...

    def restart_command(self, slot: Slot) -> str: ...

    def signal(self, slot: Slot, name: str) -> bool:
        """Send a signal, such as TERM, to its main process alone, with no SIGKILL to follow."""

    def log_files(self, slot: Slot) -> list[str]: ...

    def log_tail(self, slot: Slot) -> str: ...
