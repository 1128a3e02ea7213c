"""Supervisor, read from its config files and its log: by default only root may use its socket."""

from __future__ import annotations

import glob
import os
import re
import shlex
import socket
import threading
import time
from contextlib import suppress
from functools import cached_property
from signal import Signals
from typing import Mapping, Sequence

from ...protocol import cuts
from ...protocol.cuts import read_text, tail
from .. import commands
from ..site.paths import Site
from . import procfs, supervisor_config, systemd
from .procfs import Process, Table
from .slots import GAVE_UP, RESPAWNING, RUNNING, STOPPED, Launch, Manager, Slot, signal_name
from .supervisor_config import number, processes, read_config

_TAIL_BYTES = 1600  # Where `supervisorctl tail` cuts a log.
_LOG_BYTES = 1 << 18
_OUR_MARK = "# Written by `invoke units`"
_LISTED = re.compile(r"^\S+\s+(RUNNING|STARTING|STOPPED|STOPPING|BACKOFF|EXITED|FATAL)\b", re.MULTILINE)
_EVENT = re.compile(
    r"spawned: '(?P<spawned>.+)' with pid (?P<pid>\d+)"
    r"|(?P<how>exited|stopped): (?P<ended>\S+) \((?:exit status (?P<code>-?\d+)|terminated by (?P<signal>\w+))"
    r"|gave up: (?P<abandoned>\S+) entered FATAL"
    r"|success: (?P<settled>\S+) entered RUNNING"
)


def is_supervisord(process: Process) -> bool:
    return any(os.path.basename(word) == "supervisord" for word in process.argv[:3])


def find(site: Site, table: Table) -> list[Supervisor]:
    found = []
    for process in filter(is_supervisord, table.values()):
        if not any(map(is_supervisord, procfs.ancestors(process, table))) and not procfs.in_container(process.pid):
            cwd = f"/proc/{process.pid}/cwd"
            config_file = supervisor_config.locate(process.argv, cwd if procfs.links(process.pid) else "")
            unit = _unit_of(process.pid) if not os.path.isabs(config_file) else {}
            config_file = config_file if not unit else supervisor_config.locate(process.argv, _directory(unit))
            found.append(Supervisor(site, config_file or supervisor_config.usual(), process.pid))
    # One that should be running, and is not or is hidden from us, still says which workers are missing.
    if not found and _enabled_services():
        unit = _unit_of(0)
        config_file = supervisor_config.locate(systemd.command_of(unit).split(), _directory(unit))
        found += [Supervisor(site, config_file)] if os.path.isfile(config_file) else []
    return found


def _unit_of(pid: int) -> dict[str, str]:
    """The systemd unit that runs Supervisor itself, if there is one."""
    unit = systemd.service_cgroup(pid) if os.path.exists(f"/proc/{pid}") else next(iter(_enabled_services()), "")
    return systemd.show(os.path.basename(unit)) if unit else {}


def _directory(unit: Mapping[str, str]) -> str:
    return unit.get("WorkingDirectory", "").lstrip("!") or "/"


def _enabled_services() -> list[str]:
    return glob.glob("/etc/systemd/system/*.wants/supervisor*.service")


def _is_true(value: str) -> bool:
    return value.lower() in ("true", "yes", "on", "1")


class Supervisor(Manager):
    name = "Supervisor"
    respawn_setting = "autorestart=true"
    refresh_seconds = 0.0

    def __init__(self, site: Site, config_file: str, pid: int = 0) -> None:
        self._config_file = os.path.realpath(config_file)
        self._option = (
            [] if self._config_file == os.path.realpath(supervisor_config.usual()) else ["-c", self._config_file]
        )
        self.pid = pid
        sections, self.unread_files = read_config(self._config_file, self._environment)
        self.pid = pid or int(number(read_text(sections.get("supervisord", {}).get("pidfile", "")), 0))
        self.log_file = sections.get("supervisord", {}).get("logfile", "")
        self._socket = sections.get("unix_http_server", {}).get("file", "")
        self._seen: object = None
        self._waking, self._wake_after = threading.Lock(), 0.0
        self._refused: dict[str, str] = {}
        self._pids: dict[int, Slot] = {}
        launches: dict[tuple[str, str], Launch] = {}
        self.slots = []
        for name, settings in processes(sections, self._has_run):
            key = settings.get("command", ""), settings.get("directory", "")
            launches[key] = launches.get(key) or Launch(site, *key)
            slot = Slot(
                manager=self,
                name=name,
                launch=launches[key],
                config_file=settings["file"],
                user=settings.get("user", sections.get("supervisord", {}).get("user", "root")),
                wanted=_is_true(settings.get("autostart", "true")),
                respawns=_respawns(settings),
                is_service=_is_true(settings.get("autostart", "true")) and _respawns(settings, -1),
                stop_signal=signal_name(settings.get("stopsignal", "TERM")),
                stops_group=_is_true(settings.get("stopasgroup", "")),
                stop_timeout=number(settings.get("stopwaitsecs", ""), 10),
                settings=settings,
            )
            self.slots.append(slot)

    def _environment(self) -> dict[str, str]:
        """Its own where we may read that, and else what its unit gives it."""
        own = dict(re.findall(r"(?:^|\0)(\w+)=([^\0]*)", procfs.read(self.pid, "environ")))
        return own or systemd.environment_of(_unit_of(self.pid))

    def _has_run(self, process_name: str) -> bool:
        """Since Supervisor's last start, and it was not stopped for good."""
        events = _EVENT.finditer(read_text(self.log_file, _LOG_BYTES).rpartition("supervisord started with pid")[2])
        own = [event for event in events if process_name in (event["spawned"], event["ended"])]
        return bool(own) and own[-1]["how"] != "stopped"

    def refresh(self) -> None:
        # Supervisor respawns on its next turn, which is a second away unless something wakes it.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as knock:
            knock.setblocking(False)
            knock.connect(self._socket)
        if self._socket and not os.access(self._socket, os.W_OK):
            self._wake_through_sudo()
        if os.path.isfile(self.log_file) and os.access(self.log_file, os.R_OK):
            info = os.stat(self.log_file)
            if self._seen != (info.st_ino, info.st_size):
                self._seen = info.st_ino, info.st_size
                self.replay(read_text(self.log_file, _LOG_BYTES))
        elif any(slot.launch.is_ours for slot in self.slots) and self._control:
            self.refresh_seconds = 1.0
            self.replay(commands.run([*self._control, "maintail", f"-{_LOG_BYTES}"]).output)

    def _wake_through_sudo(self) -> None:
        """Only where `units` has given us the right: sudo reports each refused try to the administrator."""
        if self._waking.locked() or time.monotonic() < self._wake_after:
            return
        due = [slot for slot in self.slots if slot.launch.is_ours and slot.respawns and _is_between_lives(slot)]
        if any(read_text(slot.config_file).startswith(_OUR_MARK) for slot in due) and self._waking.acquire(False):
            threading.Thread(target=self._wake, daemon=True).start()

    def _wake(self) -> None:
        answer = commands.run(["sudo", "-n", "supervisorctl", *self._option, "status"]).output
        self._wake_after = time.monotonic() + 0.1 if _LISTED.search(answer) else float("inf")
        self._waking.release()

    def replay(self, log: str) -> None:
        """Set each slot's state from the events in Supervisor's log."""
        slots = {slot.name.partition(":")[2]: slot for slot in sorted(self.slots, key=lambda slot: slot.launch.is_ours)}
        settled: set[str] = set()
        pids: dict[str, int] = {}
        for event in _EVENT.finditer(log):
            name = event["spawned"] or event["ended"] or event["abandoned"] or event["settled"]
            slot = slots.get(name)
            if slot and event["spawned"]:
                slot.state, slot.pid = RUNNING, int(event["pid"])
                self._pids[slot.pid], pids[name] = slot, slot.pid
                settled.discard(name)
            elif slot and event["settled"]:
                settled.add(name)
            elif slot and event["abandoned"]:
                slot.state = GAVE_UP
            elif slot:
                code = int(event["code"]) if event["code"] else -getattr(Signals, event["signal"], Signals.SIGKILL)
                slot.exits[pids.pop(name, 0)], slot.pid = code, 0
                # An exit before `startsecs` is retried whatever `autorestart` says.
                retried = name not in settled or _respawns(slot.settings, code)
                slot.state = RESPAWNING if event["how"] == "exited" and retried else STOPPED

    def slot_of(self, lineage: Sequence[Process]) -> tuple[Slot | None, Process] | None:
        root = next((process for process in lineage if self.pid and process.parent == self.pid), None)
        if not root:
            return None
        found = dict(re.findall(r"SUPERVISOR_(GROUP|PROCESS)_NAME=([^\0]*)", procfs.read(root.pid, "environ")))
        name = f"{found.get('GROUP')}:{found.get('PROCESS')}"
        slot = next((slot for slot in self.slots if slot.name == name), None) or self._pids.get(root.pid)
        if not slot:  # Another account's process, and a log that does not go back so far.
            given = [word.strip("\"'") for word in root.argv[1:]]
            free = [slot for slot in self.slots if not slot.pid or not os.path.exists(f"/proc/{slot.pid}")]
            alike = [slot for slot in free if re.sub("[\"']", "", slot.launch.command).split()[1:] == given]
            if len({slot.launch.directory for slot in alike}) == 1:
                slot = self._pids[root.pid] = alike[0]
        if slot:
            slot.state, slot.pid = RUNNING, root.pid
        return slot, root

    @cached_property
    def service(self) -> dict[str, str]:
        return _unit_of(self.pid)

    @property
    def _is_off(self) -> bool:
        """Its unit must say so too, since /proc may hide it from us."""
        return not os.path.exists(f"/proc/{self.pid}") and self.service.get("MainPID") == "0"

    @cached_property
    def _control(self) -> list[str] | None:
        control = ["supervisorctl", *self._option]
        tries = ([control] if os.access(self._socket, os.W_OK) or not self._socket else []) + [["sudo", "-n", *control]]
        # `status` also exits non-zero for any stopped program, so go by what it prints.
        answers = ((words, commands.run([*words, "status"]).output) for words in tries)
        return next((words for words, answer in answers if _LISTED.search(answer)), None)

    def can_start(self, slot: Slot) -> bool:
        return self._control is not None

    def forget_starts(self, slot: Slot) -> bool:
        return True  # It counts only the starts that fail.

    def start(self, slot: Slot) -> str:
        if not self._control:
            return "the deploy account may not control Supervisor" if self.pid else "Supervisor is not running"
        if slot.name not in self._refused:  # It blocks for `startsecs`.
            threading.Thread(target=self._start, args=([*self._control, "start", slot.name], slot), daemon=True).start()
        return self._refused.get(slot.name, "")

    def _start(self, argv: Sequence[str], slot: Slot) -> None:
        said = tail(commands.run(argv).output, 1)
        if "no such" in said:
            self._refused[slot.name] = "Supervisor has not loaded it (`supervisorctl update` does that)"
        elif said.startswith(("sudo:", "Sorry")):
            self._refused[slot.name] = said

    def why_down(self, slot: Slot) -> str:
        return "Supervisor is not running" if self._is_off else super().why_down(slot)

    def start_command(self, slots: Sequence[Slot]) -> str:
        if self._is_off:
            return shlex.join(["sudo", "systemctl", "start", self.service["Id"]])
        return shlex.join(["sudo", "supervisorctl", *self._option, "start", *(slot.name for slot in slots)])

    def restart_command(self, slot: Slot) -> str:
        return shlex.join(["sudo", "supervisorctl", *self._option, "restart", slot.name])

    def signal(self, slot: Slot, name: str) -> bool:
        return bool(self._control and commands.run([*self._control, "signal", name, slot.name]).ok)

    def log_files(self, slot: Slot) -> list[str]:
        logs = [slot.settings.get(name, "") for name in ("stdout_logfile", "stderr_logfile")]
        return [log for log in logs if log.startswith("/") and not log.startswith("/dev/")]

    def log_tail(self, slot: Slot) -> str:
        text = "\n".join(tail(read_text(log, 1 << 14), 12) for log in self.log_files(slot)).strip()
        if not text and self._control:
            said = commands.run([*self._control, "tail", slot.name]).output
            text = tail(cuts.resumed(said.encode()) if len(said.encode()) >= _TAIL_BYTES else said, 12)
        return text


def _is_between_lives(slot: Slot) -> bool:
    """After a clean exit. One that crashes is retried at Supervisor's own pace, however often we ask."""
    if slot.state == RUNNING:
        return not procfs.read(slot.pid, "cmdline")
    return slot.state == RESPAWNING and slot.last_exit == 0


def _respawns(settings: Mapping[str, str], code: int = 0) -> bool:
    policy = settings.get("autorestart", "unexpected")
    expected = [part.strip() for part in settings.get("exitcodes", "0").split(",")]
    return _is_true(policy) or (policy.lower() == "unexpected" and str(code) not in expected)
