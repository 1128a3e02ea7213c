"""Run ruff, mypy, import-linter, the unit tests and the lab tests."""

import argparse
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from lab import core_set, images
from lab.client import SCRIPTS
from lab.requirements import require_lab

CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
# One test at a time, so that they run in the order that tests/conftest.py gives them.
SPREAD = ("--dist=load", "--maxschedchunk=1")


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
    processes = min(cores, 4) if options.unit or options.kernel else min(3 * cores + 1, 16)
    marks = "not lab" if options.unit else "kernel" if options.kernel else "not kernel"
    pytest = ["pytest", *SPREAD, "-m", marks, f"--numprocesses={processes}", *pytest_arguments]
    beside = [(check, options.laravel) for check in CHECKS]
    versions = set() if options.unit else {options.laravel}
    if not (options.unit or options.kernel or pytest_arguments or options.laravel == core_set.LARAVEL):
        beside.append((["pytest", "-p", "no:cacheprovider", *core_set.TESTS], core_set.LARAVEL))
        versions.add(core_set.LARAVEL)
    if versions:
        require_lab()

    with ThreadPoolExecutor() as builder, ThreadPoolExecutor(1) as background:
        # The tests that need no image come first, and the others wait for theirs.
        builds = [builder.submit(images.image, laravel, light=True) for laravel in versions]
        others = [background.submit(_failure, *each, hold_output=True) for each in beside]
        try:
            failed = list(filter(None, [_failure(pytest, options.laravel), *(other.result() for other in others)]))
        finally:
            background.shutdown(cancel_futures=True)  # After Ctrl-C.
    for build in builds:
        build.result()
    if core_set.LARAVEL not in versions:
        print(
            f"Not run: the core set on Laravel {core_set.LARAVEL} (`./dev test --laravel {core_set.LARAVEL} -m core`)."
        )
    if not options.kernel:
        print("Not run: tests/kernel (`./dev test --kernel`). The unit tests replay the snapshots that it recorded.")
    print(f"Failed: {'; '.join(failed)}" if failed else "All passed.")
    return 1 if failed else 0


def _failure(command: list[str], laravel: int, hold_output: bool = False) -> str | None:
    """The command's name, if it fails."""
    name = f"pytest on Laravel {laravel}" if command[0] == "pytest" else " ".join(command)
    if not hold_output:
        print(f"$ LAB_LARAVEL={laravel}", *command, flush=True)
    done = subprocess.run(
        [SCRIPTS / command[0], *command[1:]],
        env=os.environ | {"LAB_LARAVEL": str(laravel)},
        stdout=subprocess.PIPE if hold_output else None,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if hold_output:
        print(f"\n$ {name}\n{done.stdout}", end="", flush=True)
    return name if done.returncode else None
