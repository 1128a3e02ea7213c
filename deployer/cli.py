"""The `deployer` console script: the same tasks, without a tasks.py."""

import atexit
import gc

from invoke.collection import Collection
from invoke.program import Program

from deployer import __version__, tasks


def main() -> None:
    # Skips Python's last collections, a fifth of a task's CPU time. Under `invoke` they close the user's own files.
    atexit.register(gc.freeze)
    namespace = Collection.from_module(tasks)
    Program(
        name="artisan-deployer", binary="deployer", binary_names=["deployer"], version=__version__, namespace=namespace
    ).run()
