"""The local build. It always sees the commit that is being deployed, and the server's own settings for the assets."""

import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deployer.client import dotenv
from deployer.client.shell import Shell
from deployer.client.source import git, prebuilt, vite
from deployer.client.source.build_inputs import Watch
from deployer.client.source.files import Source
from deployer.client.source.last_build import LastBuild, may_be_reused
from deployer.client.source.select import from_directory
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol import env_edits
from deployer.protocol.env import ViteVariables
from deployer.protocol.envfile import ASSET_PREFIXES
from deployer.protocol.events import StepEnded, Waiting
from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import is_within
from deployer.transport.environment import without_secrets

if TYPE_CHECKING:
    from deployer.config.models import Build

_USES_NODE = re.compile(r"\b(npm|npx|pnpm|yarn|bun)\b")
_ENV_FILES = (".env", ".env.local", ".env.production", ".env.production.local")  # Vite reads these for every stage.


class Recipe(NamedTuple):
    commands: list[str]
    outputs: list[str]
    vite_output: str | None = None
    is_mix: bool = False

    @property
    def reads_env(self) -> bool:
        return bool(self.vite_output) or self.is_mix

    @property
    def vite_outputs(self) -> list[str]:
        """Vite may make only the first."""
        return [self.vite_output, vite.SSR_OUTPUT] if self.vite_output else []


def recipe(settings: "Build", source: Source) -> Recipe:
    """Output that `include` names and no command makes was built by the user, and is taken as it is."""
    output = vite.output_of(source) if settings.vite else None
    if not output or vite.has_manifest(source, output):
        return Recipe(settings.local, settings.include, is_mix=bool(settings.local) and vite.uses_mix(source.has))
    if is_within(output, settings.include):
        return Recipe(settings.local, settings.include, output if settings.local else None)
    script = "build:ssr" if "build:ssr" in _scripts(source) else "build"
    own = [f"{vite.manager(source.has)} run {script}"]
    return Recipe(settings.local or own, settings.include, output)


def _scripts(source: Source) -> list[str]:
    with suppress(ValueError, KeyError, TypeError):  # The package manager will say what is wrong with it.
        return list(json.loads(source.read("package.json"))["scripts"])
    return []


def missing_tool(settings: "Build", steps: Recipe) -> Failure | None:
    if steps.commands and not settings.local and not shutil.which(program := steps.commands[0].split()[0]):
        return Failure(
            f"This is a Vite app, and there is no {program} on this machine to build its assets.",
            f"Install {program}. If the app has no assets, set `build.vite = false`.",
        )
    return None


def missing_vendor(source: Source, steps: Recipe) -> Failure | None:
    """Without it, an @import fails, and Tailwind silently leaves out the classes that the packages' views use."""
    has_vendor = source.has("vendor") or Path(source.directory, "vendor").is_dir() or _runs_composer(steps)
    if steps.vite_output and not has_vendor and (reader := vite.reader_of_vendor(source)):
        return Failure(
            f"{reader} reads from vendor/, and there is none on this machine to build the assets with.",
            "Run `composer install --no-dev` before the deploy.",
        )
    return None


def _runs_composer(steps: Recipe) -> bool:
    return "composer" in " ".join(steps.commands)


@contextmanager
def run(
    project: Project,
    progress: Progress,
    ref: str,
    steps: Recipe,
    source: Source,
    whole: Source,
    first: Future[ViteVariables] | None = None,
) -> Iterator[Source]:
    """`source` with the build's output, readable until the block ends. `whole` is the commit with nothing excluded.

    `first` is the first host's answer, if it has been asked already.
    """
    settings = project.config.build
    env = without_secrets() | {"DEPLOY_COMMIT": source.commit or "", "DEPLOY_STAGE": project.stage or ""}
    last = LastBuild(project, whole, steps.commands) if may_be_reused(project, whole, steps.commands) else None
    if steps.reads_env:
        env = prebuilt.vite_variables(project, progress, first) | env
    if last and (reused := last.laid_over(source, env)):
        progress.event("", StepEnded("local", True, "the last build is reused: none of its inputs changed", 0))
        yield reused
        return
    with tempfile.TemporaryDirectory(prefix="artisan-deployer-") as scratch:
        with _sigterm_as_interrupt():
            directory = project.root
            why = _own_env_in_the_way(whole, project.root, env.keys()) if steps.reads_env else ""
            if why or not _is_checked_out(project.root, source, steps):
                why = f", since {why}" if why else ""
                progress.event("", Waiting(f"Building in a clean checkout of {ref}{why}"))
                directory = _check_out(whole, Path(scratch), steps)
            shell, watch = Shell(project, progress, directory, env), None
            for command in _with_install(steps.commands, directory):
                if last and not watch and command in steps.commands:
                    watch = Watch(whole, directory)
                shell.run(command, settings.timeout, "local", command, f"The local build (`{command}`)")
        seen = watch.inputs(steps.commands) if watch else None
        outputs = [*steps.outputs, *(path for path in steps.vite_outputs if (directory / path).exists())]
        result = _with_output(source, directory, outputs, settings)
        if steps.vite_output:
            vite.require_manifest(result)
        # A file that was edited during the build is in no commit.
        if last and seen and (directory != project.root or _is_checked_out(directory, source, steps)):
            last.keep(result, outputs, seen, env)
        yield result


def _with_install(commands: list[str], directory: Path) -> list[str]:
    script = "\n".join(commands)
    install = vite.install_command(directory) if _USES_NODE.search(script) and not vite.installs(script) else None
    return [install, *commands] if install else commands


def _own_env_in_the_way(commit: Source, root: Path, given: Collection[str]) -> str:
    """Why a build in the working directory could bake in this machine's settings. Empty if it could not."""
    for file in _ENV_FILES:
        path = root / file
        if path.is_fifo():  # A password manager's: reading it would wait, or ask.
            return f"your own {file} is a pipe"
        try:
            only_here = sorted(name for name in _for_assets(path) if name not in given)
        except OSError:
            return f"your own {file} cannot be read"
        if only_here and not git.run(str(root), "ls-tree", "--name-only", commit.commit or "HEAD", "--", file):
            return f"only your own {file} sets {', '.join(only_here)}"
    return ""


def _for_assets(env_file: Path) -> list[str]:
    names = dotenv.settings(env_file.read_text("utf-8", "replace")) if env_file.is_file() else {}
    return [name for name in names if name.startswith(ASSET_PREFIXES)]


def _is_checked_out(root: Path, source: Source, steps: Recipe) -> bool:
    harmless = [*steps.outputs, *filter(None, [steps.vite_output]), "deploy.toml", "tasks.py", "__pycache__"]
    others = [f":(exclude,literal){path}" for path in harmless]
    is_head = git.run(str(root), "rev-parse", "--revs-only", "HEAD").strip() == source.commit
    return is_head and not git.run(str(root), "status", "--porcelain", "-unormal", "--", ":/", *others)


def _check_out(source: Source, scratch: Path, steps: Recipe) -> Path:
    """The whole repository, since a build may reach beyond the app. The user's index and files are left alone."""
    top, inner = git.run(source.directory, "rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
    index, directory = str(scratch / "index"), scratch / "tree" / inner
    git.run(top, "-c", "core.splitIndex=false", "read-tree", source.commit or "", GIT_INDEX_FILE=index)
    git.run(top, "checkout-index", "--all", f"--prefix={scratch}/tree/", GIT_INDEX_FILE=index)
    in_submodules = [path for path in source.paths() if not os.path.lexists(directory / path)]
    for path, chunks in zip(in_submodules, source.contents(in_submodules), strict=True):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(b"".join(chunks))
        (directory / path).chmod(source.entries[path].mode & 0o755)
    # Git-ignored, yet read by builds: Tailwind and Ziggy look in vendor/.
    for name in [".npmrc", "auth.json"] + ([] if _runs_composer(steps) else ["vendor"]):
        if Path(source.directory, name).exists() and not os.path.lexists(directory / name):
            (directory / name).symlink_to(Path(source.directory, name))
    own, copy = Path(source.directory, ".env.production"), directory / ".env.production"
    if own.is_file() and not os.path.lexists(copy):  # A plugin may need its token. The rest may be another stage's.
        copy.write_text(env_edits.apply(own.read_text("utf-8", "replace"), dict.fromkeys(_for_assets(own))), "utf-8")
    return directory


def _with_output(source: Source, directory: Path, outputs: list[str], settings: "Build") -> Source:
    for path in outputs:
        if not (directory / path).exists():
            raise Failure(f"The local build did not make {path}.", "Check `build.local` and `build.include`.")
    described = (source.commit, source.author, source.subject, source.committed_at, source.notes)
    result = Source(os.path.realpath(directory), *described, dict(source.entries), dict(source.origins))
    tops = sorted({path.split("/")[0] for path in outputs})
    only = ["/*", "!/artisan", *(f"!/{top}" for top in tops), *settings.exclude]
    for path, entry in from_directory(directory, exclude=only).entries.items():
        if is_within(path, outputs):
            result.add(path, entry)
    for path in outputs:
        if not result.has(path):
            raise Failure(f"Cannot include {path}.", "It is excluded, or is local to this machine.")
    return result


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """So that a cancelled CI job ends the build and removes its checkout."""
    before = None
    with suppress(ValueError):  # Only the main thread may handle signals.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
