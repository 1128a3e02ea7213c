"""Assets that are built in one CI job and deployed from another, so that no npm package runs beside the SSH key."""

import json
import os
import stat
from concurrent.futures import Future
from pathlib import Path

from deployer.client.hosts import ask_hosts
from deployer.client.source import directory
from deployer.client.source.files import Source
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.env import ReadViteVariables, ViteVariables
from deployer.protocol.envfile import ASSET_PREFIXES
from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import is_within

_RECORD, _FILES = "built.json", "files"
_REBUILD = "Build them again with `deployer assets --to DIR`. In GitHub Actions, re-run all jobs."


def vite_variables(project: Project, progress: Progress, asked: Future[ViteVariables] | None = None) -> dict[str, str]:
    """Vite would bake in this machine's .env, such as a websocket host of localhost. The environment outranks it."""
    given = os.environ.get("DEPLOYER_VITE_ENV")
    return of_server(project, progress, asked) if given is None else _parsed(given)


def of_server(project: Project, progress: Progress, asked: Future[ViteVariables] | None = None) -> dict[str, str]:
    if asked:
        return asked.result().variables
    [answer] = ask_hosts(project.on_first_host, progress, ReadViteVariables()).values()
    return answer.variables


def _parsed(text: str) -> dict[str, str]:
    try:
        values = json.loads(text)
    except ValueError:
        values = None
    if not isinstance(values, dict) or not all(
        k.startswith(ASSET_PREFIXES) and isinstance(v, str) for k, v in values.items()
    ):
        raise Failure(
            f"DEPLOYER_VITE_ENV is {'not a JSON object of VITE_ settings' if text else 'empty'}.",
            "Give it what `deployer assets --vite-env` prints. GitHub drops a job's output that holds a secret.",
        )
    return values


def _refuse_symlink(path: str, mode: int) -> None:
    if stat.S_ISLNK(mode):
        raise Failure(f"The built {path} is a symlink, which cannot pass between jobs.", "Have the build copy it.")


def save(built: Source, outputs: list[str], variables: dict[str, str], target: Path) -> list[str]:
    paths = [path for path in built.paths() if is_within(path, map(os.path.normpath, outputs))]
    target.mkdir(parents=True, exist_ok=True)
    for path, chunks in zip(paths, built.contents(paths), strict=True):
        _refuse_symlink(path, built.entries[path].mode)
        (target / _FILES / path).parent.mkdir(parents=True, exist_ok=True)
        with (target / _FILES / path).open("wb") as file:
            file.writelines(chunks)
    record = {"version": 1, "commit": built.commit, "vite": variables, "files": paths}
    (target / _RECORD).write_text(json.dumps(record))
    return paths


def lay_over(source: Source, outputs: list[str], variables: dict[str, str], place: str) -> None:
    """The job that built them ran other people's code, so nothing is taken from it but the build's own output."""
    try:
        record = json.loads(Path(place, _RECORD).read_bytes() if place else b"")
        commit, baked, listed = str(record["commit"]), dict(record["vite"]), set(map(str, record["files"]))
    except (OSError, ValueError, LookupError, TypeError):
        raise Failure(f"DEPLOYER_ASSETS is {place!r}, where there are no built assets.", _REBUILD) from None
    if commit != source.commit:
        raise Failure(f"The assets were built from commit {commit[:8]}, not {(source.commit or '')[:8]}.", _REBUILD)
    if differing := sorted(name for name in {*baked, *variables} if baked.get(name) != variables.get(name)):
        raise Failure(f"The assets were built with another {', '.join(differing)} than the server has.", _REBUILD)
    root = os.path.abspath(os.path.join(place, _FILES))
    found = directory.read(root, lambda *_: True) if os.path.isdir(root) else {}
    if lost := sorted(listed - found.keys()):
        fix = "Pass on the whole directory. actions/upload-artifact needs `include-hidden-files: true`."
        raise Failure(f"{lost[0]} was built, but is not in {place}.", fix)
    for path in sorted(path for path in listed if is_within(path, map(os.path.normpath, outputs))):
        _refuse_symlink(path, found[path].mode)
        source.add(path, found[path])
        source.origins[path] = f"{root}/{path}"
