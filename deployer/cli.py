"""The `deployer` console script: the same tasks, without a tasks.py."""

from invoke.collection import Collection
from invoke.program import Program

from deployer import __version__, tasks


def main() -> None:
    namespace = Collection.from_module(tasks)
    Program(
        name="artisan-deployer", binary="deployer", binary_names=["deployer"], version=__version__, namespace=namespace
    ).run()
