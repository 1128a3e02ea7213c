"""Run ruff, mypy, the unit tests and the lab tests."""

import argparse
import os
import subprocess
import sys

from lab import images

CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"])


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="./dev test", description=__doc__, epilog="Other arguments go to pytest.", allow_abbrev=False
    )
    parser.add_argument("--unit", action="store_true", help="leave out the lab tests")
    parser.add_argument("--laravel", type=int, choices=sorted(images.SUITES), default=images.chosen_laravel())
    options, pytest_arguments = parser.parse_known_args(argv)

    failed = [" ".join(check) for check in CHECKS if not _passes(check)]
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
        return 1

    cores = os.cpu_count() or 1
    if options.unit:
        selection = ["-m", "not lab", f"--numprocesses={min(cores, 4)}"]
    else:
        os.environ["LAB_LARAVEL"] = str(options.laravel)
        images.image(options.laravel)
        # Lab tests mostly wait, so there are more processes than cores.
        selection = [f"--numprocesses={min(2 * cores + 1, 16)}"]
    return 0 if _passes(["pytest", "--dist=worksteal", *selection, *pytest_arguments]) else 1


def _passes(command: list[str]) -> bool:
    print("$", *command, flush=True)
    return subprocess.run([sys.executable, "-m", *command]).returncode == 0
