"""Installing the product as users do, from a copy of its source."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]


def copy_of_source(directory: Path) -> Path:
    """Building writes beside the source, which other tests are using."""
    shutil.copytree(ROOT / "deployer", directory / "deployer", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "action.yml"):
        shutil.copy(ROOT / name, directory)
    return directory


def package_index() -> dict[str, str]:
    """The variables by which this machine's pip reaches its index, and its cache."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_", "XDG_CONFIG"))}
    kept |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    own = {"XDG_CONFIG_HOME": str(Path.home() / ".config"), "PIP_CACHE_DIR": str(Path.home() / ".cache/pip")}
    return own | kept
