"""Finding deploy.toml."""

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
