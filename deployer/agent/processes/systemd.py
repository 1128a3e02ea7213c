"""systemd's system units, and the deploy account's own user units."""

from __future__ import annotations

import glob
import os
import re
import shlex
from contextlib import suppress
from typing import Mapping, Sequence

from ...protocol import programs
from ...protocol.cuts import read_text, tail
from .. import commands
from ..site.paths import Site
from ..site.presence import is_gone
from . import privileges, procfs
from .procfs import Process
from .slots import GAVE_UP, RESPAWNING, RUNNING, STOPPED, Launch, Manager, Slot, signal_name, wrapper_lines

_PROPERTIES = (
    "Id,LoadState,ActiveState,SubState,UnitFileState,FragmentPath,Type,Result,User,MainPID,ExecStart,WorkingDirectory,"
    "Restart,RestartUSec,NRestarts,StartLimitBurst,StartLimitIntervalUSec,TimeoutStopUSec,KillMode,MemoryMax,"
    "ExecMainPID,ExecMainCode,ExecMainStatus,StandardOutput,ControlGroup,Slice,OOMPolicy,KillSignal,"
    "DropInPaths,TriggeredBy"
)
# A process that is started by one of these is in its cgroup, but is not its worker.
_LAUNCHERS = re.compile(
    r"(ssh|sshd|cron|crond|atd|supervisord?|pm2.*|runit.*|monit|rc-local|user|.*getty|php.*-fpm)[.@]"
)
_RUNTIME = "/run/user"
_SECONDS = {
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "h": 3600,
    "d": 86400,
    "w": 604800,
    "month": 2629800,
    "y": 31557600,
}


def seconds(span: str) -> float:
    """A time span as systemctl prints it, such as "1min 30s"."""
    parts = re.findall(r"([\d.]+)([a-z]+)", span)
    return float("inf") if span == "infinity" else sum(float(number) * _SECONDS[unit] for number, unit in parts)


def find(site: Site) -> list[Systemd]:
    return [Systemd(site, user=False), Systemd(site, user=True)] if os.path.isdir("/run/systemd/system") else []


def is_about_to_start(process: Process) -> bool:
    """A fork of systemd that has not yet become its unit's program."""
    return bool(re.match(r"\(|/sbin/init|.*/systemd(-executor)?$", process.argv[0]))


def service_cgroup(pid: int) -> str:
    found = re.search(r"^\d+:(?:name=systemd)?:(.*\.service)(?:/[^.\n]*)?$", procfs.read(pid, "cgroup"), re.MULTILINE)
    return found[1] if found else ""


def show(name: str) -> dict[str, str]:
    """A system unit's properties."""
    return _properties(commands.run(["systemctl", "show", f"--property={_PROPERTIES}", "--", name]).output)


def command_of(unit: Mapping[str, str]) -> str:
    found = re.search(r"argv\[\]=(.*?) ; ignore_errors", unit.get("ExecStart", ""))
    return found[1] if found else ""


def _settings(unit: Mapping[str, str], key: str) -> list[str]:
    """The values of a key in a unit's files, for what `systemctl show` leaves out or must not put in our log."""
    files = [unit.get("FragmentPath", ""), *unit.get("DropInPaths", "").split()]
    text = "\n".join(map(read_text, files)).replace("\\\n", " ")
    return [_specified(value, unit) for value in re.findall(rf"^[ \t]*{key}[ \t]*=[ \t]*(.*?)\s*$", text, re.MULTILINE)]


def _specified(value: str, unit: Mapping[str, str]) -> str:
    """With its specifiers, such as %i, filled in."""
    whole = unit["Id"].rpartition(".")[0]
    prefix, _, instance = whole.partition("@")
    is_own = "/systemd/user/" in unit["FragmentPath"]
    account = privileges.user_name(os.geteuid()) if is_own else "root"
    home, host = os.path.expanduser(f"~{account}"), os.uname().nodename
    unescaped = re.sub(r"\\x(\w\w)", lambda code: chr(int(code[1], 16)), instance.replace("-", "/"))
    known = {"i": instance, "I": unescaped, "n": unit["Id"], "N": whole, "p": prefix, "j": prefix.rpartition("-")[2]}
    known.update(u=account, h=home, H=host, l=host.partition(".")[0])
    known.update(
        L=f"{home}/.local/state/log" if is_own else "/var/log", S=f"{home}/.local/state" if is_own else "/var/lib"
    )
    return re.sub("%(.)", lambda found: {**known, "%": "%"}.get(found[1], found[0]), value)


def environment_of(unit: Mapping[str, str]) -> dict[str, str]:
    words: list[str] = []
    for line in _settings(unit, "Environment"):
        with suppress(ValueError):
            words += shlex.split(line)
    for path in _settings(unit, "EnvironmentFile"):
        words += read_text(path.lstrip("-")).splitlines()
    return {name.strip(): value.strip().strip("\"'") for name, _, value in (word.partition("=") for word in words)}


def _properties(shown: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)$", shown, re.MULTILINE))


def _named_in_files(directories: Sequence[str]) -> set[str]:
    """Units whose files mention artisan, or are closed to us. Asking systemd about every unit takes far longer."""
    names = set()
    for directory in directories:
        for path in glob.glob(f"{directory}/*.service") + glob.glob(f"{directory}/*.service.d/*.conf"):
            started = " ".join(re.findall(r"^\s*ExecStart\s*=(.*)", read_text(path).replace("\\\n", " "), re.MULTILINE))
            if "artisan" in " ".join([started, *wrapper_lines(started.split(), "/")]) or not os.access(path, os.R_OK):
                name = os.path.relpath(path, directory).partition(".service")[0]
                pattern = f"{name}*.service" if name.endswith("@") else f"{name}.service"
                # A pattern finds only loaded units, and a stopped instance may not be one.
                enabled = [link for place in directories for link in glob.glob(f"{place}/*.wants/{pattern}")]
                names.update([pattern, *map(os.path.basename, enabled)])
    return {name for name in names if not name.endswith("@.service")}


class Systemd(Manager):
    name = "systemd"
    respawn_setting = "Restart=always"
    refresh_seconds = 0.25

    def __init__(self, site: Site, user: bool) -> None:
        self._site, self._is_user = site, user
        self._systemctl = ["systemctl", "--user"] if user else ["systemctl"]
        self._as_typed = self._systemctl if user else ["sudo", "systemctl"]
        self._sudo = [] if user or os.geteuid() == 0 else ["sudo", "-n"]
        self._env = {"XDG_RUNTIME_DIR": f"{_RUNTIME}/{os.geteuid()}"}
        own = [os.path.expanduser("~/.config/systemd/user")]
        self._names = _named_in_files(own if user else ["/etc/systemd/system", "/run/systemd/system"])
        self.slots: list[Slot] = []
        self._shown: set[str] = set()
        self.silence = ""  # Why we know nothing of some of those units.

    def refresh(self) -> None:
        if self._names:
            shown = self._run([*self._systemctl, "show", f"--property={_PROPERTIES}", "--", *sorted(self._names)])
            self.update(shown.output)
            # An account whose own systemd is not running has no units.
            if shown.ok or (self._is_user and is_gone(f"{_RUNTIME}/{os.geteuid()}/systemd")):
                self._shown = set(self._names)
            unseen = ", ".join(sorted(self._names - self._shown))
            self.silence = (
                unseen and f"`{shlex.join(self._systemctl)} show` failed for {unseen}: {tail(shown.output, 1)}"
            )

    def update(self, shown: str) -> None:
        """Set each slot's state from what `systemctl show` printed."""
        for block in shown.split("\n\n"):
            unit = _properties(block)
            if unit.get("LoadState") != "loaded":
                continue
            slot = next((slot for slot in self.slots if slot.name == unit["Id"]), None) or self._add(unit)
            slot.settings, slot.pid = unit, int(unit["MainPID"])
            states = {"failed": GAVE_UP, "inactive": STOPPED}
            slot.state = states.get(unit["ActiveState"], RUNNING if slot.pid else RESPAWNING)
            if unit["ExecMainCode"] != "0":
                sign = 1 if unit["ExecMainCode"] == "1" else -1
                slot.exits[int(unit["ExecMainPID"])] = sign * int(unit["ExecMainStatus"])

    def _add(self, unit: dict[str, str]) -> Slot:
        is_on = unit["UnitFileState"].startswith("enabled") or unit["ActiveState"] != "inactive"
        burst, interval = int(unit["StartLimitBurst"]), seconds(unit["StartLimitIntervalUSec"])
        is_one_off = unit["Type"] == "oneshot" or ".timer" in unit.get("TriggeredBy", "")
        slot = Slot(
            manager=self,
            name=unit["Id"],
            launch=Launch(self._site, command_of(unit), unit.get("WorkingDirectory", "").lstrip("!")),
            config_file=unit["FragmentPath"],
            user=unit.get("User") or privileges.user_name(os.geteuid() if self._is_user else 0),
            wanted=is_on and unit["Type"] != "oneshot",
            respawns=unit["Restart"] in ("always", "on-success"),
            is_service=unit["UnitFileState"] == "enabled" and unit["Restart"] != "no" and not is_one_off,
            stop_signal=signal_name(unit.get("KillSignal", "")),
            stop_timeout=seconds(unit["TimeoutStopUSec"]),
            respawn_delay=seconds(unit["RestartUSec"]),
            start_limit=(burst, interval) if burst and interval else None,
        )
        self.slots.append(slot)
        return slot

    def slot_of(self, lineage: Sequence[Process]) -> tuple[Slot | None, Process] | None:
        cgroup = service_cgroup(lineage[0].pid)
        name, owner = os.path.basename(cgroup), re.search(r"/user@(\d+)\.service/", cgroup)
        is_mine = bool(owner and int(owner[1]) == os.geteuid())
        if not name or _LAUNCHERS.match(name) or is_mine != self._is_user:
            return None
        root = [process for process in lineage if process is lineage[0] or service_cgroup(process.pid) == cgroup][-1]
        if owner and not is_mine:
            return None, root
        if name not in self._names and all(slot.name != name for slot in self.slots):
            self._names.add(name)
            self.refresh()
        return next((slot for slot in self.slots if slot.name == name), None), root

    def can_start(self, slot: Slot) -> bool:
        return self._control("start", slot.name).ok

    def forget_starts(self, slot: Slot) -> bool:
        return self._control("reset-failed", slot.name).ok

    def start(self, slot: Slot) -> str:
        self.forget_starts(slot)
        started = self._control("start", slot.name)
        return "" if started.ok else tail(started.output, 1)

    def start_command(self, slots: Sequence[Slot]) -> str:
        names = [slot.name for slot in slots]
        return " && ".join(shlex.join([*self._as_typed, verb, *names]) for verb in ("reset-failed", "start"))

    def restart_command(self, slot: Slot) -> str:
        return shlex.join([*self._as_typed, "restart", slot.name])

    def signal(self, slot: Slot, name: str) -> bool:
        return self._control("kill", "--kill-who=main", f"--signal={name}", slot.name).ok

    def log_files(self, slot: Slot) -> list[str]:
        outputs = [value for key in ("StandardOutput", "StandardError") for value in _settings(slot.settings, key)[-1:]]
        return list(dict.fromkeys(re.findall(r"(?m)^(?:append|file|truncate):(.+)$", "\n".join(outputs))))

    def log_tail(self, slot: Slot) -> str:
        journal = ["journalctl", "-q", "--no-pager", "-o", "cat", "-n", "15"]
        journal += ["--user-unit" if self._is_user else "-u", slot.name]
        files = self.log_files(slot)
        if files:
            return "\n".join(tail(read_text(path, 1 << 14), 12) for path in files).strip()
        shown = self._run(journal)
        if self._sudo and not (shown.ok and shown.output.strip()):
            shown = self._run([*self._sudo, *journal])
        return tail(shown.output, 15) if shown.ok else ""

    def _control(self, *words: str) -> programs.Result:
        return self._run([*self._sudo, *self._systemctl, *words])

    def _run(self, argv: Sequence[str]) -> programs.Result:
        return commands.run(argv, env=self._env)
