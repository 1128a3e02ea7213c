"""What an app's own files say about it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deployer.client.init.builds import Build, find_builds
from deployer.client.source import git, vite
from deployer.protocol import envfile
from deployer.protocol.cuts import read_text
from deployer.protocol.failure import Failure


class App(NamedTuple):
    root: Path
    repository: Path | None
    branch: str
    uses_horizon: bool
    uses_vite: bool
    uses_sqlite: bool
    has_no_queue: bool
    builds: list[Build]


def read(root: Path) -> App:
    if not (root / "artisan").is_file():
        raise Failure(f"{root} has no artisan file, so it is not a Laravel app.", "Run this in the app's directory.")
    repository, branch, packages = None, "main", {}
    with suppress(Failure):
        repository = Path(git.run(str(root), "rev-parse", "--show-toplevel").removesuffix("\n"))
        # With no origin/HEAD, the branch that is checked out may be one that only adds these files.
        usual = git.run(str(root), "branch", "--list", "--format=%(refname:short)", "main", "master").split()
        branch = next(iter(usual), git.run(str(root), "branch", "--show-current").strip() or branch)
        branch = git.run(str(root), "symbolic-ref", "--short", "refs/remotes/origin/HEAD").strip().partition("/")[2]
    with suppress(OSError, ValueError, KeyError, TypeError):
        packages = dict(json.loads((root / "composer.json").read_bytes())["require"])
    production, example = (envfile.values(read_text(str(root / name))) for name in (".env.production", ".env.example"))
    return App(
        root,
        repository,
        branch,
        "laravel/horizon" in packages or (root / "config/horizon.php").exists(),
        bool(vite.config_file(lambda name: (root / name).exists())),
        (production or example).get("DB_CONNECTION") == "sqlite",
        production.get("QUEUE_CONNECTION") == "sync",
        find_builds(root),
    )
