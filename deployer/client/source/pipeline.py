"""Getting the source ready: select, build, pack. Deploy and plan both come through here.

Each stage is imported when it starts, so that a deploy with nothing to build is already connecting by then.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deployer.client.hosts import Hosts
from deployer.client.source import vite
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.env import ReadViteVariables, ViteVariables
from deployer.protocol.failure import Failure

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


@contextmanager
def prepare_and_connect(
    project: Project, progress: Progress, ref: str | None, directory: str | None
) -> Iterator[tuple[Prepared, Hosts]]:
    """A Vite build asks the first host for its settings. It does so over the login that the deploy then uses."""
    with ExitStack() as stack:
        hosts, first, started = None, None, time.monotonic()
        if not directory and _uses_vite(project):
            hosts = stack.enter_context(Hosts(project, progress))
            first = hosts.each[0].start(ReadViteVariables())
        prepared = stack.enter_context(prepare(project, progress, ref, directory, first=first))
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
    first: Future[ViteVariables] | None = None,
) -> Iterator[Prepared]:
    """The source can be read until the block ends. A build runs before the block, since it can last minutes."""
    ref = ref or "HEAD"
    if directory or not (project.config.build.local or _uses_vite(project)):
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
        with build.run(project, progress, ref, recipe, source, whole, first) as built:
            yield Prepared(lambda: _pack(project, built))


def _uses_vite(project: Project) -> bool:
    return project.config.build.vite and bool(vite.config_file(lambda name: (project.root / name).exists()))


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
