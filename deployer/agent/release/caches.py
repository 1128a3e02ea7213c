"""Laravel's caches of one release, and which `.env` they were built from."""

from __future__ import annotations

import glob
import os
import re
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Collection

from ...protocol import envfile
from ...protocol.cuts import read_text
from ...protocol.stored import replace_file
from ..app import App
from ..php import caches as php
from ..site import access
from ..site.paths import CONFIG_CACHE, own_views
from ..web import beacon

if TYPE_CHECKING:
    from ..run import Run

# Only the deploy account can read it. A rollback uses the live release's when today's file is no good.
_ENV_COPY = "bootstrap/cache/built-from.env"


def builder_env(run: Run, release: str) -> dict[str, str]:
    return own_views(run.site.release(release)) if "config" in run.config.build.caches else {}


def build(run: Run, release: str) -> None:
    directory, wanted = run.site.release(release), run.config.build.caches
    commands = [f"{cache}:cache" for cache in ("view", "event", "config", "route") if cache in wanted]
    settings = read_text(f"{directory}/.env")
    views = run.state.path("trees/views") if run.config.build.reuse else ""
    with closing(App(run.context.php, directory, builder_env(run, release))) as builder:
        php.build(builder, ["package:discover", *commands], views, run.config.build.timeout)
        if "packages" in wanted:
            for command in php.optimize_packages(builder, run.config.build.timeout):
                run.context.note(f"artisan {command} failed, so that package runs without its cache.")
    if is_config_cached(directory):
        token = beacon.secret(run.state, create=True)
        with open(f"{directory}/{CONFIG_CACHE}", "r+b") as config:
            cached = config.read() + label(envfile.digest(settings))
            config.seek(0)
            config.write(beacon.added_to(cached, token))
        keep_env_copy(directory, settings)


def swap(path: str, content: bytes, model: str, readers: Collection[int]) -> list[int]:
    """Replace a cache that may be in use, open to those who can read `model`.

    Returns the readers who would lose it, in which case it stays as it is.
    """
    staged = f"{path}.rebuilt"
    try:
        replace_file(staged, content, 0o600)
        access.match_readers(staged, model, readers)
        shut_out = [
            uid for uid in readers if access.can(uid, path, access.READ) and not access.grant(uid, staged, access.READ)
        ]
        if not shut_out:
            os.rename(staged, path)
        return shut_out
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


def keep_env_copy(directory: str, settings: str) -> None:
    replace_file(f"{directory}/{_ENV_COPY}", settings.encode(), 0o600)


def env_copy(directory: str) -> str | None:
    """The path of the `.env` that its config was cached from, as it was then."""
    path = f"{directory}/{_ENV_COPY}"
    return path if labelled(directory) == digest_of(path) else None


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
    # The config itself may have been given our lines since, so go by the oldest of its siblings.
    built = min(map(os.path.getmtime, glob.glob(f"{glob.escape(directory)}/bootstrap/cache/*.php")), default=0)
    return not is_config_cached(directory) or os.stat(own).st_ctime < built
