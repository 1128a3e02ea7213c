"""Interrupt a deploy at every step in every way, under traffic, and check what the server is left with."""

import argparse
import itertools
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lab import SITE, Lab, Project, Server, Traffic, wait_until
from lab.client import Running

BEFORE_SWITCH = ("check", "upload", "build", "migrate", "hold", "switch")
AFTER_SWITCH = ("held-migrate", "late-migrate", "health", "restart", "verify", "last-migrate", "prune")
STEPS = BEFORE_SWITCH + AFTER_SWITCH
SIGNALS = {"sigint": signal.SIGINT, "sigterm": signal.SIGTERM, "sigkill": signal.SIGKILL}
AGENT_DIES = ("agent-killed", "reboot")
KINDS = (*SIGNALS, "reset", "silence", *AGENT_DIES)
WORKERS = 2
SILENCE_SECONDS = 8

# Whatever holds the deploy writes the agent's pid to one file, and waits for the other.
HELD, GO = "/var/lib/lab/held", "/var/lib/lab/go"
HOLD_IN_HOOK = f"echo $PPID >{HELD}; until [ -e {GO} ]; do sleep 0.05; done"
HOLD_IN_MIGRATION = f"file_put_contents('{HELD}', posix_getppid()); while (! file_exists('{GO}')) {{ usleep(50000); }} "


class Case(NamedTuple):
    step: str
    kind: str

    def __str__(self) -> str:
        return f"{self.kind}-at-{self.step}"


@dataclass(frozen=True)
class Outcome:
    case: Case
    error: str = ""
    requests: int = 0
    jobs: int = 0
    settled_in: float = 0  # From the interruption until the lock was free.


def matrix() -> list[Case]:
    return [Case(step, kind) for step, kind in itertools.product(STEPS, KINDS)]


def sample(seed: int) -> list[Case]:
    """Each kind once, on alternate sides of the switch, and no step twice."""
    chance = random.Random(seed)
    sides = [chance.sample(side, len(side)) for side in (BEFORE_SWITCH, AFTER_SWITCH)]
    return [Case(sides[(index + seed) % 2].pop(), kind) for index, kind in enumerate(KINDS)]


def wait_until_held(server: Server) -> int:
    """The agent's pid."""
    return int(wait_until(lambda: server.run(f"cat {HELD}", check=False).stdout, 120, "the deploy to be held"))


def let_go(server: Server) -> None:
    server.run(f"touch {GO}")


def wait_for_lock(server: Server) -> None:
    server.run(f"flock {SITE}/.deployer/lock true")


def run_case(server: Server, project: Project, case: Case) -> Outcome:
    """On a live site with WORKERS workers. Raises AssertionError when the deploy ends badly."""
    old, old_releases = server.current(), server.releases()
    is_switched, spells = case.step in AFTER_SWITCH, []
    version = _prepare(server, project, case)
    with ExitStack() as spell:
        # A power cut empties the lab's Redis, so no job is sent before one.
        spells.append(spell.enter_context(Traffic(server, requests=8, jobs=0 if case.kind == "reboot" else 2)))
        if case.step == "hold":
            server.wait_for_job(server.dispatch(mode="hold"), finished=False)
        client = project.start("deploy")
        agent = _wait_until_paused(server) if case.step == "hold" else wait_until_held(server)
        if case.kind == "reboot":
            spell.close()
        began = time.monotonic()
        _interrupt(server, client, agent, case.kind)
        if case.kind == "reboot":
            spells.append(spell.enter_context(Traffic(server, requests=8, jobs=2)))
        let_go(server)
        server.let_go()
        wait_for_lock(server)
        settled_in = time.monotonic() - began
        client.wait().expect(_exit_code(case))
        server.restore_network()
        project.configure({"hooks": None, "ssh": {"timeout": None}})

        _require((server.current() != old) == is_switched, f"{server.current()} is live, and {old} was")
        if case.kind in AGENT_DIES:
            _recover(server, project, case, old)
        else:
            _require_one_release(server)
            _require(is_switched or server.releases() == old_releases, "the unfinished release was left behind")
        said = project.run("deploy").expect(0).stdout
        _require(case.kind in AGENT_DIES or "cut off" not in said, f"the journal was left behind:\n{said}")
        _require_one_release(server)
        _require(server.get("/").version == version, "the next deploy is not what answers")
    for traffic in spells:
        _require(not traffic.problems, str(traffic.problems))
    requests, jobs = sum(each.requests for each in spells), sum(len(each.dispatched) for each in spells)
    return Outcome(case, "", requests, jobs, settled_in)


def _wait_until_paused(server: Server) -> int:
    """The agent's pid. It is waiting for a running job."""
    gate = f"{SITE}/current/bootstrap/cache/gate.json"
    wait_until(lambda: "paused_until" in server.run(f"cat {gate}", check=False).stdout, 120, "the workers' pause")
    return int(server.run("pgrep -of '^python3 .* artisan-deployer$'").stdout)


def _prepare(server: Server, project: Project, case: Case) -> str:
    server.run(f"rm -f {HELD} {GO} /var/lib/lab/let-go")
    version = project.change()
    # The app uses none of these tables, so no request has a reason to fail.
    rename = f"Schema::rename('{version}', '{version}_renamed');"
    of_table = {"hold": rename, "held-migrate": HOLD_IN_MIGRATION + rename}
    of_table["last-migrate"] = f"{HOLD_IN_MIGRATION} Schema::drop('{version}');"
    if case.step in of_table:
        server.run(
            f"sqlite3 -cmd '.timeout 9000' {SITE}/shared/database.sqlite 'create table {version} (id)'", "deploy"
        )
        project.migration(f"change_{version}", of_table[case.step])
    elif case.step.endswith("migrate"):
        marker = "/* deployer: after switch */" if case.step in AFTER_SWITCH else ""
        create = f"Schema::create('{version}', fn (Blueprint $table) => $table->id());"
        project.migration(f"create_{version}", f"{marker} {HOLD_IN_MIGRATION} {create}")
    else:
        project.configure({"hooks": [{"before": case.step, "run": HOLD_IN_HOOK}]})
    project.configure(
        {"migrate": {"grace": 0}, "ssh": {"timeout": SILENCE_SECONDS if case.kind == "silence" else None}}
    )
    return version


def _interrupt(server: Server, client: Running, agent: int, kind: str) -> None:
    if kind == "sigkill":
        client.kill()
    elif kind in SIGNALS:
        client.signal(SIGNALS[kind])
        client.wait_for("Interrupted")
    elif kind == "agent-killed":
        server.run(f"kill -KILL {agent}")
    elif kind == "reboot":
        server.reboot()
    else:
        server.cut_network(reset=kind == "reset")


def _exit_code(case: Case) -> int:
    if case.kind == "sigkill":
        return -signal.SIGKILL
    return 4 if case.kind not in SIGNALS else 0 if case.step in AFTER_SWITCH else 1


def _recover(server: Server, project: Project, case: Case, old: str | None) -> None:
    """Any command says what happened. A rollback puts half of the cases right, and the next deploy the others."""
    said = project.run("releases").expect(0).stdout
    _require(f"cut off at the {case.step.rpartition('-')[2]} step" in said, f"nothing names the step:\n{said}")
    if (STEPS.index(case.step) + AGENT_DIES.index(case.kind)) % 2:
        server.wait_for_workers(WORKERS)
        project.run("rollback", "--yes").expect(0)
        _require(server.current() == old, f"the rollback went to {server.current()}, not {old}")
        _require_one_release(server)


def _require_one_release(server: Server) -> None:
    live, page = server.current(), server.get("/")
    _require((page.status, page.release) == (200, live), f"{page.release} answered {page.status}, and {live} is live")
    on = [worker.release for worker in server.workers()]
    _require(on == [live] * WORKERS, f"the workers are on {on}, and {live} is live")


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


@contextmanager
def _site() -> Iterator[tuple[Server, Project]]:
    with Lab() as lab, tempfile.TemporaryDirectory() as home, closing(Project(Path(home), lab)) as project:
        server = lab.boot()
        project.run("deploy").expect(0)
        server.supervisor(count=WORKERS)
        server.wait_for_workers(WORKERS)
        yield server, project


def _work_through(next_case: Callable[[], Case | None]) -> list[Outcome]:
    """One server takes case after case. After a failure, a new one takes over."""
    outcomes: list[Outcome] = []
    with ExitStack() as stack:
        site = None
        while case := next_case():
            try:
                site = site or stack.enter_context(_site())
                outcomes.append(run_case(*site, case))
            except Exception as error:
                outcomes.append(Outcome(case, f"{type(error).__name__}: {error}"))
                stack.close()
                site = None
            print(f"{'FAIL' if outcomes[-1].error else 'ok  '} {case} {outcomes[-1].error}".rstrip(), flush=True)
    return outcomes


def _summarise(outcomes: Sequence[Outcome]) -> None:
    print(f"\n{'interruption':14}{'passed':>9}{'requests':>10}{'jobs':>7}{'median s until unlocked':>25}")
    for kind in (*KINDS, "all"):
        tried = [outcome for outcome in outcomes if kind in (outcome.case.kind, "all")]
        good = [outcome for outcome in tried if not outcome.error]
        if tried:
            requests, jobs = sum(each.requests for each in good), sum(each.jobs for each in good)
            settled = statistics.median([each.settled_in for each in good] or [0])
            print(f"{kind:14}{f'{len(good)}/{len(tried)}':>9}{requests:>10}{jobs:>7}{settled:>25.1f}")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev interruptions", description=__doc__)
    parser.add_argument("--hosts", type=int, choices=range(1, 9), default=3, help="servers to use side by side")
    parser.add_argument("--step", action="append", choices=STEPS, help="only this step; may be repeated")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only this interruption; may be repeated")
    parser.add_argument("--seed", type=int, help="only the sample that this seed gives")
    options = parser.parse_args(argv)

    cases = matrix() if options.seed is None else sample(options.seed)
    left = iter(
        [case for case in cases if case.step in (options.step or STEPS) and case.kind in (options.kind or KINDS)]
    )
    with ThreadPoolExecutor(options.hosts) as pool:
        lanes = [pool.submit(_work_through, lambda: next(left, None)) for _ in range(options.hosts)]
        try:
            outcomes = [outcome for lane in lanes for outcome in lane.result()]
        finally:
            list(left)  # After Ctrl-C, no further case begins.
    _summarise(outcomes)
    return 1 if not outcomes or any(outcome.error for outcome in outcomes) else 0
