"""Getting the source ready: select, build, pack. Deploy and plan both come through here.

Each stage is imported when it starts, so that a deploy with nothing to build is already connecting by then.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deployer.client.hosts import Hosts
from deployer.client.source import vite
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.env import ReadViteVariables
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import ExpectDeploy, Options, UnpackAhead

if TYPE_CHECKING:
    from deployer.client.source.files import Source

# Seconds of building after which a deploy logs in again, rather than trust a connection that stood idle.
_LONGEST_IDLE = 60


class Prepared(NamedTuple):
    """Call `pack` while the hosts connect. The other fields describe a build that a dry run left out."""

    pack: Callable[[], "Source"]
    commands: Sequence[str] = ()
    unbuilt: Sequence[str] = ()
    obstacle: Failure | None = None


class _Early:
    """What the hosts do for a deploy before it begins."""

    def __init__(self, hosts: Hosts, options: Options) -> None:
        self._hosts, self._options = hosts, options
        self.first = hosts.each[0].start(ReadViteVariables())
        hosts.start(ExpectDeploy())

    def unpack_meanwhile(self, source: "Source") -> threading.Thread | None:
        """Where nothing is live, Composer has all of its work to do, and can begin it."""
        names = ["composer.json", "composer.lock"]
        if source.has("vendor") or not all(map(source.has, names)):
            return None
        # Now, since a build that runs beside git is taken to have asked it.
        request = UnpackAhead(source.texts(names), self._options)

        def tell() -> None:
            if not self.first.exception() and not self.first.result().current:
                self._hosts.start(request)

        thread = threading.Thread(target=tell, daemon=True)
        thread.start()
        return thread


@contextmanager
def prepare_and_connect(
    project: Project, progress: Progress, ref: str | None, directory: str | None, options: Options
) -> Iterator[tuple[Prepared, Hosts]]:
    """A build asks the first host for its settings. It does so over the login that the deploy then uses."""
    with ExitStack() as stack:
        hosts, early, started = None, None, time.monotonic()
        if _may_build(project, directory):
            hosts = stack.enter_context(Hosts(project, progress))
            early = _Early(hosts, options)
        prepared = stack.enter_context(prepare(project, progress, ref, directory, early=early))
        if hosts and time.monotonic() - started > _LONGEST_IDLE:
            hosts.__exit__()
            hosts = None
        yield prepared, hosts or stack.enter_context(Hosts(project, progress))


@contextmanager
def prepare(
    project: Project,
    progress: Progress,
    ref: str | None,
    directory: str | None,
    *,
    dry_run: bool = False,
    early: _Early | None = None,
) -> Iterator[Prepared]:
    """The source can be read until the block ends. A build runs before the block, since it can last minutes."""
    ref, first = ref or "HEAD", early.first if early else None
    if not _may_build(project, directory):
        yield Prepared(lambda: _pack(project, _select(project, ref, directory)))
        return

    from deployer.client.source import build, prebuilt, select

    settings = project.config.build
    source = select.from_git(project.root, ref, exclude=settings.exclude)
    # A build also reads files that the release leaves out.
    whole = select.from_git(project.root, source.commit or ref) if settings.exclude else source
    recipe = build.recipe(settings, whole)
    if not recipe.commands:
        ready = _select(project, ref, None) if settings.include else source
        yield Prepared(lambda: _pack(project, ready))
        return

    if (place := os.environ.get("DEPLOYER_ASSETS")) is not None:
        variables = prebuilt.of_server(project, progress, first) if recipe.reads_env else {}
        prebuilt.lay_over(source, [*recipe.outputs, *recipe.vite_outputs], variables, place)
        yield Prepared(lambda: _pack(project, source))
        return

    obstacle = build.missing_tool(settings, recipe) or build.missing_vendor(whole, recipe)
    if dry_run:
        yield Prepared(lambda: source, recipe.commands, [*recipe.outputs, *recipe.vite_outputs], obstacle)
    elif obstacle:
        raise obstacle
    else:
        telling = early.unpack_meanwhile(source) if early else None
        with build.run(project, progress, ref, recipe, source, whole, first) as built:
            if telling:
                telling.join()  # The deploy must be the hosts' last request.
            yield Prepared(lambda: _pack(project, built))


def _may_build(project: Project, directory: str | None) -> bool:
    settings = project.config.build
    uses_vite = settings.vite and vite.config_file(lambda name: (project.root / name).exists())
    return not directory and bool(settings.local or uses_vite)


def _select(project: Project, ref: str, directory: str | None) -> "Source":
    from deployer.client.source import select

    settings = project.config.build
    if not directory:
        return select.from_git(project.root, ref, include=settings.include, exclude=settings.exclude)
    source = select.from_directory(Path(directory), exclude=settings.exclude, project=project.root)
    select.credit_to_workflow(source, project.root)
    return source


def _pack(project: Project, source: "Source") -> "Source":
    if project.config.build.vite:
        vite.require_manifest(source)
    source.index()
    return source
