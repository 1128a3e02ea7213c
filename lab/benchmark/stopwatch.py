"""Timing a command from outside: the link on the server's disk, HTTP, and the machine's own /proc."""

import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab import LabError, Server
from lab.client import Running
from lab.container import cgroups
from lab.workers import SIGCONT_BIT

PATIENCE = 300


@dataclass
class Timing:
    """Seconds from the start of the command."""

    web: float = 0
    live: float = 0  # The web tier and every worker.
    done: float = 0


def _linked(server: Server) -> str | None:
    with suppress(OSError):
        return os.path.basename(os.readlink(server.container.www / "app/current"))
    return None


@cache
def _cgroup(server: Server) -> Path:
    return cgroups() / server.container.name


def _ready_workers(server: Server, release: str) -> int:
    count = 0
    for listing in _cgroup(server).glob("*/system.slice/supervisor.service/cgroup.procs"):
        for pid in listing.read_text().split():
            with suppress(OSError):
                caught = re.findall(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())
                is_new = os.readlink(f"/proc/{pid}/fd/3").endswith(f"/{release}/artisan")
                count += bool(is_new and int(caught[0], 16) & SIGCONT_BIT)
    return count


def measure(servers: Sequence[Server], workers: int, start: Callable[[], Running]) -> Timing:
    before, timing = _linked(servers[0]), Timing()
    web, live = list(servers), list(servers)
    started, command = time.monotonic(), start()
    while not (timing.live and timing.done):
        time.sleep(0.02)
        if not timing.done and not command.running:
            timing.done = time.monotonic() - started
            command.wait().expect(0)
        links = {server: _linked(server) for server in live}
        web = [one for one in web if links[one] == before or one.get("/").release != links[one]]
        live = [one for one in live if one in web or _ready_workers(one, links[one] or "") < workers]
        elapsed = time.monotonic() - started
        timing.web, timing.live = timing.web or (0 if web else elapsed), timing.live or (0 if live else elapsed)
        if elapsed > PATIENCE:
            raise LabError(f"Not live after {PATIENCE} s: {command.output}")
    return timing


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f})"
