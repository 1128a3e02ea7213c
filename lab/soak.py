"""Good and broken releases in turn, across the worker set-ups, then the matrix of interruptions."""

import argparse
import random
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from lab import Lab, Project
from lab.setups import SETUPS
from lab.soaking.releases import BROKEN, GOOD
from lab.soaking.site import BUSY, CALM, FATAL, OUTAGE, WEB_TIERS, Deploy, Site

FAULTS = ("false pass", "false refusal", "false rollback", "harm", "other")
_LEAST_UNHARMED = 0.8


class Plan(NamedTuple):
    setup: str
    laravel: int
    web: str
    deploys: list[tuple[str, str]]  # The kind of release, and what else goes on meanwhile.


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--deploys", type=int, default=300, help="how many in all")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS), metavar="NAME")
    parser.add_argument(
        "--kinds", nargs="+", default=[""], metavar="TEXT", help="only the kinds with this in their name"
    )
    parser.add_argument("--laravel", nargs="+", type=int, default=[10, 13], help="the servers take these in turn")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--parallel", type=int, default=3, help="servers at a time")
    parser.add_argument("--light", action="store_true", help="use the light image")
    parser.add_argument("--workers-only", action="store_true", help="leave out the interruptions")
    options, started = parser.parse_args(argv), time.monotonic()
    with ThreadPoolExecutor(options.parallel) as pool:
        deploys = [each for done in pool.map(lambda plan: soak(plan, options.light), plans(options)) for each in done]
    failed = not _summarize(deploys)
    print(f"In {time.monotonic() - started:.0f} s.")
    if not options.workers_only:
        from lab import interruptions

        failed |= bool(interruptions.main([]))
    return int(failed)


def plans(options: argparse.Namespace) -> list[Plan]:
    dice = random.Random(options.seed)
    chosen = [[kind for kind in kinds if any(text in kind for text in options.kinds)] for kinds in (BROKEN, GOOD)]
    # Each version of Laravel meets every kind.
    decks = {
        laravel: [cycle(dice.sample(kinds, len(kinds))) for kinds in chosen if kinds] for laravel in options.laravel
    }
    setups, weathers = dice.sample(options.setups, len(options.setups)), cycle([CALM, OUTAGE, BUSY, FATAL, CALM])
    made = []
    for name, laravel, web in zip(setups, cycle(options.laravel), cycle(WEB_TIERS)):
        deploys: list[tuple[str, str]] = []
        while len(deploys) < options.deploys / len(setups):
            kind = next(decks[laravel][len(deploys) % len(decks[laravel])])
            if SETUPS[name].is_managed or not kind.startswith("workers"):
                weather = next(weathers) if kind in GOOD else CALM
                deploys.append((kind, CALM if weather == FATAL and not SETUPS[name].outlives_kills else weather))
        made.append(Plan(name, laravel, web, deploys))
    return made


def soak(plan: Plan, light: bool) -> list[Deploy]:
    title, done = f"{plan.setup}, {plan.web}, Laravel {plan.laravel}", []
    with Lab(plan.laravel, light=light) as lab, tempfile.TemporaryDirectory() as directory:
        server = lab.boot()
        WEB_TIERS[plan.web](server)
        site = Site(server, Project(Path(directory), lab), SETUPS[plan.setup])
        for kind, weather in plan.deploys:
            deploy, output = site.deploy(kind, weather)
            done.append(deploy)
            print(f"{title}: {kind}; {weather}: exit {deploy.code}", flush=True)
            if deploy.fault:
                print(f"{deploy.fault.upper()}: {title}: {kind}; {weather}. {deploy.untruth} {deploy.harm}\n{output}")
                site.mend()
    print(f"{title}: {len(done)} deploys, {sum(bool(deploy.fault) for deploy in done)} faults", flush=True)
    return done


def _summarize(deploys: Sequence[Deploy]) -> bool:
    print("\n| Release | Deploys | Exit 0 | Exit 1 | Exit 2 | No request or job failed | Faults |\n" + "|---" * 7 + "|")
    for kind in GOOD | BROKEN:
        if own := [deploy for deploy in deploys if deploy.kind == kind]:
            codes = [sum(deploy.code == code for deploy in own) for code in range(3)]
            cells = [len(own), *codes, sum(not each.harm for each in own), sum(bool(each.fault) for each in own)]
            print(f"| {'Good: ' * (kind in GOOD)}{kind} | {' | '.join(map(str, cells))} |")
    broken, faults = [each for each in deploys if each.kind in BROKEN], Counter(each.fault for each in deploys)
    unharmed, jobs = sum(not (each.harm or each.fault) for each in broken), sum(each.jobs for each in deploys)
    print(f"\n{len(deploys)} deploys, {sum(each.requests for each in deploys)} requests, {jobs} jobs.")
    print(f"{unharmed} of {len(broken)} broken releases were stopped with no failed request or job.")
    print(", ".join(f"{faults[name]} {name}" for name in FAULTS))
    return jobs > 0 and faults[""] == len(deploys) and unharmed >= _LEAST_UNHARMED * len(broken)
