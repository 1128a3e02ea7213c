"""The cases that run beside the peers."""

import random
import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lab import CURRENT, SITE, Lab
from lab.benchmark.stopwatch import Timing, measure, spread
from lab.benchmark.tools import Tool, available

WORKERS = 4
# The documented worker: it sleeps 3 s between polls.
COMMAND = f"/usr/bin/php {CURRENT}/artisan queue:work --sleep=3"
_dice = random.Random(7)


def start_workers(tool: Tool) -> None:
    tool.server.supervisor(count=WORKERS, command=COMMAND)
    tool.server.wait_for_workers(WORKERS)


def settle(tool: Tool) -> None:
    """Let background work end, and start at a random point of the workers' sleep."""
    tool.publish()
    tool.server.wait_until_quiet()
    time.sleep(1 + _dice.uniform(0, 3))


def _first_deploy(tool: Tool) -> Timing:
    settle(tool)
    tool.server.run(f"cd {SITE}; rm -rf current releases repo .dep .deployer; : >shared/database.sqlite")
    return measure([tool.server], 0, tool.start)


def one_file(tool: Tool) -> Timing:
    tool.project.change()
    settle(tool)
    return measure([tool.server], WORKERS, tool.start)


def _changed_lock(tool: Tool) -> Timing:
    """The package that holds all of vendor/ has changed."""
    lock = re.sub(
        r'"reference": "\w+"', f'"reference": "{_dice.randbytes(20).hex()}"', tool.project.read("composer.lock")
    )
    tool.project.write("composer.lock", lock)
    return one_file(tool)


def _rollback(tool: Tool) -> Timing:
    tool.project.change()
    tool.publish()
    measure([tool.server], WORKERS, tool.start)
    settle(tool)
    return measure([tool.server], WORKERS, partial(tool.start, rollback=True))


CASES: dict[str, Callable[[Tool], Timing]] = {
    "first-deploy": _first_deploy,
    "one-file": one_file,
    "changed-lock": _changed_lock,
    "rollback": _rollback,
}


def race(cases: Sequence[str], round_trip_ms: float, runs: int, directory: Path, alone: bool) -> None:
    with Lab(in_memory=False) as lab, ExitStack() as stack:
        tools = [kind(lab, directory, round_trip_ms) for kind in available()[: 1 if alone else None]]
        for tool in tools:
            stack.enter_context(tool.proxy)
            _first_deploy(tool)  # Also warms the client's caches.
        for case in cases:
            for tool in tools if case != "first-deploy" else ():
                if not tool.server.workers():
                    start_workers(tool)
            timings = [[CASES[case](tool) for tool in tools] for _ in range(runs)]
            _print(f"{case}, {round_trip_ms:g} ms", tools, list(zip(*timings, strict=True)))


def _print(title: str, tools: Sequence[Tool], timings: Sequence[Sequence[Timing]]) -> None:
    lives = [statistics.median(timing.live for timing in own) for own in timings]
    for tool, own, live in zip(tools, timings, lives, strict=True):
        cells = [spread([getattr(timing, name) for timing in own]) for name in ("web", "live", "done")]
        print(f"| {title} | {tool.name} | {' | '.join(cells)} | {live / lives[0]:.1f}x |", flush=True)
