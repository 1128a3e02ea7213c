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
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--unit", action="store_true", help="leave out the lab tests")
    part.add_argument("--kernel", action="store_true", help="run the slow tests that need a virtual machine instead")
    parser.add_argument("--laravel", type=int, choices=sorted(images.SUITES), default=images.chosen_laravel())
    options, pytest_arguments = parser.parse_known_args(argv)

    cores = os.cpu_count() or 1
    if options.unit:
        selection = ["-m", "not lab", f"--numprocesses={min(cores, 4)}"]
    else:
        os.environ["LAB_LARAVEL"] = str(options.laravel)
        images.image(options.laravel, light=True)
        # Lab tests mostly wait, so there are more processes than cores. An emulated machine takes a whole one.
        processes = min(cores, 4) if options.kernel else min(2 * cores + 1, 16)
        selection = ["-m", "kernel" if options.kernel else "not kernel", f"--numprocesses={processes}"]
    pytest = ["pytest", "--dist=worksteal", *selection, *pytest_arguments]
    failed = [" ".join(command) for command in (*CHECKS, pytest) if not _passes(command)]
    if not options.kernel:
        print("Not run: tests/kernel (`./dev test --kernel`). The unit tests replay the snapshots that it recorded.")
    print(f"Failed: {'; '.join(failed)}" if failed else "All passed.")
    return 1 if failed else 0


def _passes(command: list[str]) -> bool:
    print("$", *command, flush=True)
    return subprocess.run([sys.executable, "-m", *command]).returncode == 0
