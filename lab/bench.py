"""Time deploys beside Capistrano and, when DEPLOYER_BIN names its program, Deployer. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path

from lab import Lab
from lab.benchmark import races, scale, tasks, tools

ROUND_TRIP_MS = 50
WITHOUT_PEERS = {**scale.CASES, "tasks": tasks.run}


def main(argv: list[str]) -> int:
    peers, everything = tools.available_peers(), [*races.CASES, *WITHOUT_PEERS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=everything, default=races.CASES, help="default: those with peers")
    parser.add_argument("--apps", nargs="+", choices=["lab", "real"], default=["lab", "real"], help="real needs npm")
    parser.add_argument("--peers", nargs="*", choices=list(peers), default=list(peers), help="none if left empty")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--ms", type=float, nargs="*", default=[0], help="more round trips for the lab app's one-file")
    parser.add_argument("--in-memory", action="store_true", help="servers without a disk: quicker, most for the peers")
    options = parser.parse_args(argv)
    chosen = [case for case in races.CASES if case in options.cases]
    lab_cases = [case for case in chosen if case not in races.CHANGES]
    heats = [("lab", lab_cases, ROUND_TRIP_MS)]
    heats += [("lab", ["one-file"], delay) for delay in options.ms if "one-file" in chosen]
    heats += [("real", chosen, ROUND_TRIP_MS)]
    print("Seconds from the start of the command: median (least-most).\n", flush=True)
    if chosen:
        print(races.HEADER, flush=True)
    for app, cases, delay in heats:
        if cases and app in options.apps:
            with Lab(in_memory=options.in_memory) as lab:
                races.race(lab, app, cases, delay, options.runs, [peers[name] for name in options.peers])
    for name in (name for name in WITHOUT_PEERS if name in options.cases):
        with tempfile.TemporaryDirectory() as directory:
            WITHOUT_PEERS[name](options.runs, Path(directory))
    return 0
