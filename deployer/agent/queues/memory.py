"""The traces that a kill for lack of memory leaves. Most are closed to a plain account, or gone after a restart."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from signal import SIGKILL
from typing import Iterable

from ...protocol.queues.snapshot import MemoryKills, SlotKills
from .. import commands
from ..processes.census import Observation
from ..processes.slots import Slot
from ..processes.supervisor import Supervisor

_JOURNAL = ("journalctl", "-q", "-k", "-o", "short-monotonic", "-n", "50000")
_OF_A_KILL = re.compile(r"oom-kill:|Killed process")


def gather(observation: Observation) -> MemoryKills:
    # A container's counters and log are those of the machine around it.
    is_container = os.path.exists("/run/systemd/container")
    total = None if is_container else _count("/proc/vmstat")
    return MemoryKills(
        total=total,
        uptime=time.monotonic(),
        log=[] if is_container or total == 0 else _kernel_log(),
        places=[_place(slot) for slot in observation.slots],
    )


def _place(slot: Slot) -> SlotKills:
    manager = slot.manager
    unit = manager.service if isinstance(manager, Supervisor) else slot.settings
    group = unit.get("ControlGroup", "")
    # systemd makes a new cgroup at each restart, but the slice that holds a template's instances stays.
    is_template = "@" in unit.get("Id", "") and unit["Id"].partition("@")[0].replace("-", r"\x2d") in unit["Slice"]
    return SlotKills(
        slot=slot.name,
        file=slot.config_file,
        unit=unit.get("Id", ""),
        result=unit.get("Result", ""),
        policy=unit.get("OOMPolicy", ""),
        restarts=int(unit.get("NRestarts", 0)),
        own_count=_cgroup_count(os.path.dirname(group) if is_template else group),
        slice_count=_cgroup_count(os.path.dirname(group)),
        killed=_killed([slot]),
        others_killed=_killed(other for other in manager.slots if other is not slot),
    )


def _killed(slots: Iterable[Slot]) -> list[int]:
    return [pid for slot in slots for pid, code in slot.exits.items() if code == -SIGKILL]


def _cgroup_count(group: str) -> int | None:
    return _count(f"/sys/fs/cgroup{group}/memory.events") if group else None


def _count(path: str) -> int | None:
    """The kills that this file shows us. None if it is closed to us, or does not count them."""
    with suppress(OSError), open(path) as file:
        return next((int(line.split()[1]) for line in file if line.startswith("oom_kill ")), None)
    return None


def _kernel_log() -> list[str]:
    """The time of its first line, which shows how far back it goes, and the lines about kills."""
    for argv in _JOURNAL, ("dmesg",), ("sudo", "-n", *_JOURNAL):
        lines = re.findall(r"^(\[ *[\d.]+\])(.*)", commands.run(argv).output, re.MULTILINE)
        if lines:
            return [lines[0][0], *(stamp + text for stamp, text in lines if _OF_A_KILL.search(text))]
    return []
