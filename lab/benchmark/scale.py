"""The cases without a peer: a large app, many hosts, and many workers."""

import random
import re
import shutil
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from lab import CURRENT, SITE, DelayProxy, Lab, Project
from lab.benchmark import races
from lab.benchmark.stopwatch import measure, spread
from lab.benchmark.tools import Tool
from lab.client import Running
from lab.system import call

ROUND_TRIP_MS = 50
PEAK = "grep -h VmHWM /proc/$(pgrep -of 'artisan-deployer$')/status >/tmp/agent-peak"
SCAN = f"""
import sys, time
sys.path.insert(0, "/var/www/product")
from deployer.agent.site.paths import Site
from deployer.agent.processes.census import Census
census = Census(Site("{SITE}"), [])
for _ in range(6):
    started = time.perf_counter()
    count = len(census.look().workers)
    print(count, (time.perf_counter() - started) * 1000)
"""


def _site(lab: Lab, directory: Path) -> Tool:
    tool = Tool(lab, directory, ROUND_TRIP_MS)
    tool.start().wait().expect(0)
    races.start_workers(tool)
    return tool


def large(runs: int, directory: Path) -> None:
    """`--dir` with the small app, then with 50,000 files and 500 MB."""
    with Lab(in_memory=False) as lab:
        tool = _site(lab, directory)
        built, project = directory / "built", tool.project
        project.configure({"hooks": [{"after": "prune", "run": PEAK}]})
        shutil.copytree(project.path, built, ignore=shutil.ignore_patterns(".git", "id_*"))
        call("cp", "-a", tool.server.container.www / f"app/releases/{tool.server.current()}/vendor", built)

        def start() -> Running:
            timed = ["--format=peak %M", "invoke", "deploy", "--dir", str(built)]
            running.append(project.start(*timed, program="/usr/bin/time"))
            return running[-1]

        running: list[Running] = []
        for files in (0, 45_400):
            dice = random.Random(1)
            for number in range(files):
                path = built / f"public/media/{number % 500}/{number}.bin"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(dice.randbytes(10_500))
            first, lives, sent = measure([tool.server], races.WORKERS, start), [], []
            unused = races.moments(runs)
            for number in range(runs):
                (built / "public/robots.txt").write_text(f"# {files} {number}\n")
                races.settle(tool)
                races.wait_for_next(tool, unused)
                tool.proxy.reset()
                started = time.monotonic()
                lives.append(measure([tool.server], races.WORKERS, start).live)
                tool.workers_since = started + lives[-1]
                sent.append(tool.proxy.sent)
            client = max(int(re.findall(r"peak (\d+)", one.output)[-1]) for one in running[-runs:])
            agent = int(tool.server.read("/tmp/agent-peak").split()[1])
            count = sum(path.is_file() for path in built.rglob("*"))
            print(
                f"--dir, {count:,} files: first upload live in {first.live:.1f} s; one file changed live in "
                f"{spread(lives)} s, {max(sent) / 1000:.0f} kB sent, "
                f"client {client / 1024:.0f} MB, agent {agent / 1024:.0f} MB"
            )


def fleet(runs: int, directory: Path) -> None:
    for count in (1, 2, 10):
        with Lab(in_memory=False) as lab, ExitStack() as stack:
            servers, project = lab.fleet(count), Project(directory / f"fleet-{count}", lab)
            proxies = [stack.enter_context(DelayProxy(server.address, ROUND_TRIP_MS)) for server in servers]
            for server, proxy in zip(servers, proxies, strict=True):
                project.connect_through(server.name, proxy.address, proxy.port)
            project.configure({"hosts": [server.name for server in servers]})
            project.run("deploy").expect(0)
            for server in servers:
                server.supervisor(count=races.WORKERS, command=races.COMMAND)
            for proxy in proxies:
                proxy.reset()
            timings, busy = [], []
            for _ in range(runs):
                project.change()
                for server in servers:
                    server.wait_for_workers(races.WORKERS)
                    server.wait_until_quiet()
                before = _cpu_seconds()
                timings.append(measure(servers, races.WORKERS, lambda: project.start("deploy")))  # noqa: B023
                busy.append(_cpu_seconds() - before)
            print(
                f"{count} hosts: web {spread([one.web for one in timings])} s, "
                f"live {spread([one.live for one in timings])} s, "
                f"done {spread([one.done for one in timings])} s, "
                f"{statistics.median(busy):.1f} s of CPU on this machine, "
                f"{sum(proxy.connections for proxy in proxies) / runs / count:.1f} connections a host"
            )


def _cpu_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / 100


def scan(runs: int, directory: Path) -> None:
    with Lab(light=True) as lab:  # Its workers boot sooner, and look the same in /proc.
        server = _site(lab, directory).server
        server.supervisor(count=200, command=f"/usr/bin/php {CURRENT}/artisan queue:work --sleep=30")
        server.wait_for_workers(200, timeout=300)
        shutil.copytree(Path(__file__).parents[2] / "deployer", server.container.www / "product/deployer")
        rows = [line.split() for line in server.run("python3", user="deploy", stdin=SCAN).stdout.splitlines()]
        times = [float(milliseconds) for _, milliseconds in rows]
        print(f"{rows[0][0]} workers: the first scan {times[0]:.0f} ms, each later one {spread(times[1:])} ms")


CASES = {"large": large, "fleet": fleet, "scan": scan}
