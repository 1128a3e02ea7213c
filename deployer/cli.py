"""The `deployer` console script: the same tasks, without a tasks.py."""

import atexit
import gc
import re
import shutil
import sys
import textwrap

from invoke.collection import Collection
from invoke.program import Program

from deployer import __version__, tasks

JOBS = {
    "Every day": ("deploy", "rollback", "status", "logs", "artisan", "env-set"),
    "Releases": ("plan", "rehearse", "verify", "releases", "lock", "unlock", "down", "up"),
    "Settings": ("env-unset", "env-pull", "env-diff", "env-push"),
    "Queues and workers": ("doctor", "watch", "ping", "restart", "pause", "resume", "release-lock"),
    "Failed jobs": ("failed", "retry", "forget", "prune-failed", "flush-failed"),
    "The server": ("db-dump", "run", "shell"),
    "Setting up": ("init", "config", "units", "assets"),
}
_FOOTER = """\
Every task takes --stage NAME, --only HOSTS, --config FILE, --json, --verbose
and --dry. `deployer --help TASK` lists its own flags.

Also: --version, --list, --print-completion-script bash|zsh|fish"""


def _print_help(namespace: Collection) -> None:
    """The tasks by job, each with the first sentence of its description."""
    left = dict(namespace.tasks)
    indent, width = max(map(len, left)) + 4, min(100, max(60, shutil.get_terminal_size().columns - 1))
    print("Usage: deployer TASK [FLAGS]")
    for job, names in {**JOBS, "Other": sorted(left)}.items():
        found = {name: left.pop(name) for name in names if name in left}
        if found:
            print(f"\n{job}:")
        for name, task in found.items():
            summary = re.split(r"\.\s", " ".join((task.__doc__ or "").split()) + " ")[0]
            print(textwrap.fill(f"  {name}".ljust(indent) + summary, width, subsequent_indent=" " * indent))
    print(f"\n{_FOOTER}")


def main() -> None:
    # Skips Python's last collections, a fifth of a task's CPU time. Under `invoke` they close the user's own files.
    atexit.register(gc.freeze)
    namespace = Collection.from_module(tasks)
    if sys.argv[1:] in ([], ["--help"], ["-h"]):
        return _print_help(namespace)
    Program(
        name="artisan-deployer", binary="deployer", binary_names=["deployer"], version=__version__, namespace=namespace
    ).run()
