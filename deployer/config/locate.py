"""Where things are on this machine."""

import hashlib
import os
from pathlib import Path

from deployer.protocol.failure import Failure

FILE_NAME = "deploy.toml"


def locate(file: str | Path | None) -> Path:
    """`file`, or the nearest deploy.toml."""
    if file:
        return Path(file).absolute()
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / FILE_NAME).is_file():
            return directory / FILE_NAME
    raise Failure(f"There is no {FILE_NAME} in {Path.cwd()} or above it.", "Create one with `deployer init`.")


def typed_path(text: str) -> Path:
    """As in a shell, a ~ that names no known home stays as it is. Path.expanduser raises an error for it."""
    return Path(os.path.expanduser(text))


def cache_file(kind: str, key: str) -> Path:
    """For what can always be worked out again."""
    return _ours("XDG_CACHE_HOME", "~/.cache") / kind / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def state_directory() -> Path:
    return _ours("XDG_STATE_HOME", "~/.local/state")


def _ours(variable: str, usual: str) -> Path:
    """An account with no home gets a place that cannot be written to, as if its home were read-only."""
    home = typed_path(usual)
    return Path(os.environ.get(variable) or (home if home.is_absolute() else os.devnull), "artisan-deployer")
