"""Run ruff, mypy, import-linter, the unit tests and the lab tests."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import core_set, images

CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
PYTEST = ("pytest", "--dist=worksteal")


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
    # Lab tests mostly wait, so there are more processes than cores. An emulated machine takes a whole one.
    processes = min(cores, 4) if options.unit or options.kernel else min(2 * cores + 1, 16)
    marks = "not lab" if options.unit else "kernel" if options.kernel else "not kernel"
    runs = {options.laravel: [*PYTEST, "-m", marks, f"--numprocesses={processes}", *pytest_arguments]}
    if not (options.unit or options.kernel or pytest_arguments):
        runs.setdefault(core_set.LARAVEL, [*PYTEST, f"--numprocesses={len(core_set.TESTS)}", *core_set.TESTS])

    with ThreadPoolExecutor() as background:
        builds = {laravel: background.submit(images.image, laravel, light=True) for laravel in runs if not options.unit}
        failed = [" ".join(check) for check in CHECKS if not _passes(check, options.laravel)]
        for laravel, command in runs.items():
            if builds:
                builds[laravel].result()
            if not _passes(command, laravel):
                failed.append(f"pytest on Laravel {laravel}" if builds else "pytest")
    if core_set.LARAVEL not in builds:
        print(
            f"Not run: the core set on Laravel {core_set.LARAVEL} (`./dev test --laravel {core_set.LARAVEL} -m core`)."
        )
    if not options.kernel:
        print("Not run: tests/kernel (`./dev test --kernel`). The unit tests replay the snapshots that it recorded.")
    print(f"Failed: {'; '.join(failed)}" if failed else "All passed.")
    return 1 if failed else 0


def _passes(command: list[str], laravel: int) -> bool:
    print("$", *([f"LAB_LARAVEL={laravel}"] if command[0] == "pytest" else []), *command, flush=True)
    env = os.environ | {"LAB_LARAVEL": str(laravel)}
    return subprocess.run([Path(sys.executable).with_name(command[0]), *command[1:]], env=env).returncode == 0
