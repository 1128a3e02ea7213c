"""Laravel's caches of one release, and which `.env` they were built from."""

from __future__ import annotations

import os
import re
from contextlib import closing

from .. import envfile
from ..app import App
from ..commands import read_text
from ..run import Run
from ..site.paths import CONFIG_CACHE, own_views
from ..web import beacon


def build(run: Run, release: str) -> None:
    directory, wanted = run.site.release(release), run.config.build.caches
    commands = [f"{cache}:cache" for cache in ("view", "event", "config", "route") if cache in wanted]
    env = own_views(directory) if "config" in wanted else {}
    settings = digest_of(f"{directory}/.env")
    with closing(App(run.context.php, directory, env)) as builder:
        builder.ask("php/caches:build", timeout=run.config.build.timeout, commands=["package:discover", *commands])
    if is_config_cached(directory):
        with open(f"{directory}/{CONFIG_CACHE}", "ab") as config:
            config.write(label(settings))
        beacon.install(directory, beacon.secret(run.state, create=True))


def is_config_cached(directory: str) -> bool:
    return os.path.isfile(f"{directory}/{CONFIG_CACHE}")


def digest_of(env_file: str) -> str:
    return envfile.digest(read_text(env_file))


def label(digest: str) -> bytes:
    """For the end of the cached config: its readers may see the secrets anyway, and a new cache erases it."""
    return f"// Built from .env {digest}\n".encode()


def labelled(directory: str) -> str | None:
    """The digest of the `.env` that its config was cached from. None if we did not cache it."""
    found = re.search(r"// Built from \.env ([0-9a-f]{64})\n$", read_text(f"{directory}/{CONFIG_CACHE}", 200))
    return found[1] if found else None


def is_built_from(directory: str, env_file: str) -> bool:
    """Whether the release is known to run with the settings that are in that file now."""
    wanted, known, own = digest_of(env_file), labelled(directory), f"{directory}/.env"
    if known:
        return known == wanted
    if not os.path.isfile(own) or digest_of(own) != wanted:
        return False
    return not is_config_cached(directory) or os.stat(own).st_ctime < os.path.getmtime(f"{directory}/{CONFIG_CACHE}")
