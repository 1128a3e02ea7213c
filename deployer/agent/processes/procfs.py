"""Processes, as /proc shows them to any account."""

from __future__ import annotations

import os
import re
import signal
import time
from contextlib import suppress
from typing import Dict, Iterator, NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_EXITING = 0x4  # PF_EXITING, which a zombie keeps.
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    parent: int
    argv: tuple[str, ...]
    state: str = "S"
    uid: int = 0
    ticks: int = 0  # With the pid, this tells a process from a later one with the same number.
    started: float = 0
    caught: int = 0
    memory: int = 0
    wait_status: int = 0

    @property
    def key(self) -> tuple[int, int]:
        return self.pid, self.ticks

    @property
    def in_loop(self) -> bool:
        """Laravel and Horizon catch SIGCONT only once they have booted and are about to poll."""
        return bool(self.caught & 1 << signal.SIGCONT - 1)


Table = Dict[int, Process]


def read(pid: int, name: str) -> str:
    """A file of a process. Empty when the process is gone, or belongs to another account."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.fsdecode(os.read(descriptor, 1 << 17))
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def _stat(pid: int) -> list[str]:
    # The name before these fields may itself hold spaces and parentheses.
    return read(pid, "stat").rpartition(")")[2].split()


def has_ended(process: Process) -> bool:
    """Since it was scanned. What was read of it meanwhile may be missing for that reason alone."""
    fields = _stat(process.pid)
    return not fields or bool(int(fields[6]) & _EXITING) or int(fields[19]) != process.ticks


def scan() -> Table:
    booted = _booted()
    found = (_process(pid, booted) for pid in map(int, filter(str.isdigit, os.listdir("/proc"))))
    return {process.pid: process for process in found if process}


def again(process: Process) -> Process | None:
    """As it is now, or None when it is gone."""
    found = _process(process.pid, _booted())
    return found if found and found.key == process.key else None


def _booted() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _process(pid: int, booted: float) -> Process | None:
    fields = _stat(pid)
    if fields:
        with suppress(OSError):
            ticks = int(fields[19])
            return Process(
                pid=pid,
                parent=int(fields[1]),
                argv=tuple(read(pid, "cmdline").rstrip("\0").split("\0")),
                state=fields[0],
                uid=os.stat(f"/proc/{pid}").st_uid,
                ticks=ticks,
                started=booted + ticks / _TICKS,
                caught=int(fields[31]),
                memory=int(fields[21]) * _PAGE,
                wait_status=int(fields[49]),
            )
    return None


def ancestors(process: Process, table: Table) -> Iterator[Process]:
    for _ in range(64):  # A table read while pids are reused could hold a cycle.
        if process.parent not in table:
            return
        process = table[process.parent]
        yield process


def descendants(process: Process, table: Table) -> list[Process]:
    return [each for each in table.values() if any(above.key == process.key for above in ancestors(each, table))]


def link_paths(pid: int) -> list[str]:
    """The working directory, then the first descriptors: PHP keeps its script open on one of them."""
    return [f"/proc/{pid}/cwd", *(f"/proc/{pid}/fd/{number}" for number in range(3, 10))]


def links(pid: int) -> list[str] | None:
    """Where `link_paths` lead. None when we may not look."""
    cwd, *descriptors = link_paths(pid)
    try:
        targets = [os.readlink(cwd)]
    except PermissionError:
        return None
    except OSError:
        return []
    for descriptor in descriptors:
        with suppress(OSError):
            targets.append(os.readlink(descriptor))
    return targets


def in_container(pid: int) -> bool:
    found = re.search(r"^NSpid:(.*)$", read(pid, "status"), re.MULTILINE)
    return bool(found and len(found[1].split()) > 1)


class CpuSample(NamedTuple):
    """Two equal samples of a waiting process show that it did not run in between."""

    waiting: bool
    switches: int
    # Whether it waits in sleep(), which a signal would cut short. None when we may not look.
    sleeping: bool | None


def sample_cpu(pid: int) -> CpuSample:
    status, channel = read(pid, "status"), read(pid, "wchan")
    waiting = "State:\tS" in status
    switches = sum(map(int, re.findall(r"ctxt_switches:\s*(\d+)", status)))
    sleeping = None if waiting and channel in ("", "0") else waiting and "nanosleep" in channel
    return CpuSample(waiting, switches, sleeping)


def exit_code(wait_status: int) -> int:
    """As a shell gives it, but negative for a signal."""
    return -(wait_status & 0x7F) or wait_status >> 8
