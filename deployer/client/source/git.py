"""Asking git."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import CHUNK
from deployer.transport.environment import without_secrets

_TIMEOUT = 300
# Set when we run inside a git hook, where they would make a submodule answer for its parent.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


def _environment(**extra: str) -> dict[str, str]:
    inherited = {name: value for name, value in without_secrets().items() if name not in _LOCATORS}
    return {**inherited, "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **extra}


def run(directory: str, *arguments: str, stdin: str = "", **env: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", directory, *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env=_environment(**env),
            timeout=_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure("Could not run git.", "Install git, or deploy a directory with --dir.", str(error)) from error
    if done.returncode:
        detail = done.stderr.decode(errors="replace").strip()
        raise Failure(f"git {arguments[0]} failed in {directory}.", "Fix what git reports.", detail)
    return os.fsdecode(done.stdout)


def is_in_repository(directory: str) -> bool:
    """Without asking git, which fails alike where there is no repository and where it cannot read one."""
    return any(os.path.lexists(folder / ".git") for folder in (Path(directory), *Path(directory).parents))


def export_ignored(repository: str, commit: str, paths: Sequence[str]) -> set[str]:
    """Those of the paths that the commit's own attributes mark. A directory's path ends in a slash."""
    with tempfile.TemporaryDirectory() as scratch:
        index = f"{scratch}/index"
        run(repository, "-c", "core.splitIndex=false", "read-tree", commit, GIT_INDEX_FILE=index)
        question = ("check-attr", "--cached", "--stdin", "-z", "export-ignore")
        answer = run(repository, *question, stdin="\0".join(paths), GIT_INDEX_FILE=index).split("\0")
    return {path for path, value in zip(answer[::3], answer[2::3], strict=False) if value == "set"}


def blobs(repository: str, names: Sequence[str]) -> Iterator[Iterator[bytes]]:
    with tempfile.TemporaryFile() as requests:
        requests.write("".join(f"{name}\n" for name in names).encode())
        requests.seek(0)
        with subprocess.Popen(
            ["git", "-C", repository, "cat-file", "--batch", "--buffer"],
            stdin=requests,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(),
        ) as child:
            assert child.stdout
            for name in names:
                yield _blob(child.stdout, Failure(f"git cannot read object {name} in {repository}.", "Run `git fsck`."))


def _blob(output: IO[bytes], failure: Failure) -> Iterator[bytes]:
    header = output.readline().split()
    if len(header) != 3:
        raise failure
    left = int(header[2])
    while left:
        chunk = output.read(min(left, CHUNK))
        if not chunk:
            raise failure
        left -= len(chunk)
        yield chunk
    output.read(1)
