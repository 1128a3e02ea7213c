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
def _supervised(server: Server) -> Path:
    """The list of Supervisor's processes."""
    (listing,) = (cgroups() / server.container.name).glob("*/system.slice/supervisor.service/cgroup.procs")
    return listing


def _has_ready(server: Server, workers: int, release: str) -> bool:
    count = 0
    for pid in _supervised(server).read_text().split() if workers else ():
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/3").endswith(f"/{release}/artisan"):
                caught = re.findall(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())
                count += bool(int(caught[0], 16) & SIGCONT_BIT)
    return count >= workers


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
        live = [one for one in live if one in web or not _has_ready(one, workers, links[one] or "")]
        elapsed = time.monotonic() - started
        timing.web, timing.live = timing.web or (0 if web else elapsed), timing.live or (0 if live else elapsed)
        if elapsed > PATIENCE:
            raise LabError(f"Not live after {PATIENCE} s: {command.output}")
    return timing


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f}" + f" ({min(seconds):.2f}-{max(seconds):.2f})" * (len(seconds) > 1)
