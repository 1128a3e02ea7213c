"""Many good deploys across the worker set-ups, then the matrix of interruptions."""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import Lab, Project, Traffic
from lab.setups import SETUPS

FAULTS = ("false rollbacks", "false passes", "other exits", "failed_requests", "lost", "cut_short", "run_twice")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--deploys", type=int, default=100, help="how many in all")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS), metavar="NAME")
    parser.add_argument("--parallel", type=int, default=3, help="servers at a time")
    parser.add_argument("--workers-only", action="store_true", help="leave out the interruptions")
    options = parser.parse_args(argv)
    each, started = -(-options.deploys // len(options.setups)), time.monotonic()
    with ThreadPoolExecutor(options.parallel) as pool:
        total = sum(pool.map(lambda name: soak(name, each), options.setups), Counter[str]())
    print(f"\n{_line(total)}, in {time.monotonic() - started:.0f} s")
    failed = not (total["deploys"] and total["jobs"]) or any(total[fault] for fault in FAULTS)
    if not options.workers_only:
        from lab import interruptions

        failed |= bool(interruptions.main([]))
    return int(failed)


def _line(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]} {name.replace('_', ' ')}" for name in ("deploys", "requests", "jobs", *FAULTS))


def soak(name: str, deploys: int) -> Counter[str]:
    setup, counts = SETUPS[name], Counter[str]()
    with Lab() as lab, tempfile.TemporaryDirectory() as directory:
        server, project = lab.boot(), Project(Path(directory), lab)
        server.set_env(**setup.env)
        if setup.horizon is not None:
            project.use_horizon(setup.horizon)
        project.run("deploy").expect(0)
        setup.start(server)
        server.wait_for_workers(setup.workers)
        with Traffic(server, requests=4, jobs=1.5 * setup.workers, job_seconds=0.3) as traffic:
            for _ in range(deploys):
                version = project.change()
                result = project.run("deploy")
                untruth = setup.untruth(server, server.current() or "")
                is_true = not untruth and server.get("/").version == version
                fault = {0: "" if is_true else "false passes", 2: "false rollbacks"}.get(result.code, "other exits")
                counts.update(["deploys", fault])
                if fault:
                    print(f"{name}: {fault}: {untruth}\n{result}")
        counts.update({problem: len(found) for problem, found in traffic.problems.items()})
        counts.update(requests=traffic.requests, jobs=len(traffic.dispatched))
    print(f"{name}: {_line(counts)}", flush=True)
    return counts
