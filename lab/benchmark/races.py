"""The cases that run beside the peers."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lab import CURRENT, SITE, Lab, Project
from lab.benchmark import real_app
from lab.benchmark.stopwatch import Timing, measure, spread
from lab.benchmark.tools import Tool

WORKERS, SLEEP = 4, 3
# The documented worker.
COMMAND = f"/usr/bin/php {CURRENT}/artisan queue:work --sleep={SLEEP}"
# Supervisor takes a worker that ends sooner for a failed start.
SETTLED_AFTER = 1.5
# What each changes, besides the one file.
CHANGES: dict[str, Callable[[Project], None]] = {
    "new-class": real_app.add_class,
    "changed-lock": real_app.update_packages,
    "changed-assets": real_app.change_script,
}
# In the order of a round. The rollback undoes the deploy before it, and no-rehearsal is one-file with --skip-rehearsal.
CASES = ("first-deploy", "one-file", "no-rehearsal", *CHANGES, "rollback")
HEADER = "| Case | Tool | Web | Live | Done | Its live / our live | Its live / our done |\n" + "|---" * 7 + "|"


def start_workers(tool: Tool) -> None:
    tool.server.supervisor(count=WORKERS, command=COMMAND)
    tool.server.wait_for_workers(WORKERS)
    tool.workers_since = time.monotonic()


def settle(tool: Tool) -> None:
    """Let background work end, so that no run pays for the one before it."""
    tool.publish()
    for server in tool.lab.servers:
        server.wait_until_quiet()
    os.sync()


def moments(runs: int) -> list[float]:
    """Evenly spread points of the workers' sleep."""
    return [SLEEP * (run + 0.5) / runs for run in range(runs)]


def wait_for_next(tool: Tool, unused: list[float]) -> None:
    """Wait for whichever of those moments comes first, and strike it out."""
    time.sleep(max(0, tool.workers_since + SETTLED_AFTER - time.monotonic()))
    age = time.monotonic() - tool.workers_since
    moment = min(unused, key=lambda moment: (moment - age) % SLEEP)
    unused.remove(moment)
    time.sleep((moment - age) % SLEEP)


def _first_deploy(tool: Tool) -> Timing:
    tool.server.wait_until_quiet()
    tool.server.run(f"cd {SITE}; rm -rf current releases repo .dep .deployer; : >shared/database.sqlite")
    shutil.rmtree(tool.project.env["XDG_CACHE_HOME"], ignore_errors=True)  # No earlier asset build.
    settle(tool)
    return measure([tool.server], 0, tool.start)


def _run(case: str, tool: Tool, unused: list[float]) -> Timing:
    if case in CHANGES:
        CHANGES[case](tool.project)
    if case != "rollback":
        tool.project.change()
    settle(tool)
    wait_for_next(tool, unused)
    flags, started = ["--skip-rehearsal"] if case == "no-rehearsal" else [], time.monotonic()
    timing = measure([tool.server], WORKERS, partial(tool.start, *flags, rollback=case == "rollback"))
    tool.workers_since = started + timing.live
    return timing


def race(
    lab: Lab, app: str, cases: Sequence[str], round_trip_ms: float, runs: int, peers: Sequence[type[Tool]]
) -> None:
    timings: dict[tuple[str, Tool], list[Timing]] = defaultdict(list)
    unused: dict[tuple[str, Tool], list[float]] = defaultdict(partial(moments, runs))
    title = f"{app} app, {{}}, {round_trip_ms:g} ms".format

    def record(case: str, tool: Tool, timing: Timing) -> None:
        tool.log_out()
        timings[case, tool].append(timing)
        figures = f"web {timing.web:.2f}, live {timing.live:.2f}, done {timing.done:.2f}"
        print(f"{title(case)}, run {len(timings[case, tool])}, {tool.name}: {figures}", file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        kinds: list[type[Tool]] = [Tool, *peers]
        tools = [kind(lab, Path(directory), round_trip_ms, is_real_shaped=app == "real") for kind in kinds]
        for tool in tools:
            stack.enter_context(tool.proxy)
        for tool in tools * (runs if "first-deploy" in cases else 1):
            record("first-deploy", tool, _first_deploy(tool))
        later = [case for case in cases if case != "first-deploy"]
        if "rollback" in cases and not {"one-file", *CHANGES} & {*cases}:
            later.insert(0, "one-file")
        for tool in tools if later else ():
            start_workers(tool)
        for case in later * runs:
            for tool in tools[:1] if case == "no-rehearsal" else tools:
                record(case, tool, _run(case, tool, unused[case, tool]))
        for case in cases:
            _print(title(case), {tool.name: timings[case, tool] for tool in tools if timings[case, tool]})


def _print(title: str, timings: dict[str, list[Timing]]) -> None:
    our_live = statistics.median(timing.live for timing in timings[Tool.name])
    our_done = statistics.median(timing.done for timing in timings[Tool.name])
    for name, own in timings.items():
        cells = [spread([getattr(timing, moment) for timing in own]) for moment in ("web", "live", "done")]
        live = statistics.median(timing.live for timing in own)
        cells += ["", ""] if name == Tool.name else [f"{live / our_live:.1f}x", f"{live / our_done:.1f}x"]
        print(f"| {title} | {name} | {' | '.join(cells)} |", flush=True)
