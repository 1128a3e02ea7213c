"""Time deploys beside Capistrano and, when DEPLOYER_BIN names its program, Deployer. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path

from lab.benchmark import races, scale


def main(argv: list[str]) -> int:
    everything = [*races.CASES, *scale.CASES]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=everything, default=everything)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--ms", type=float, nargs="+", default=[0, 50, 150], help="round trips for the one-file case")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args(argv)
    print("Seconds from the start of the command: median (least-most).\n")
    print("| Case | Tool | Web | Live | Done | Live, against ours |\n|---|---|---|---|---|---|")
    for delay in options.ms:
        cases = [case for case in races.CASES if case in options.cases and (case == "one-file" or delay == 50)]
        if cases:
            with tempfile.TemporaryDirectory() as directory:
                races.race(cases, delay, options.runs, Path(directory), options.alone)
    for name in (name for name in scale.CASES if name in options.cases):
        with tempfile.TemporaryDirectory() as directory:
            scale.CASES[name](options.runs, Path(directory))
    return 0
