"""Replacing the cached config and routes of a release that has been live before, also on a full disk."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from typing import Collection, Sequence
from urllib.parse import urljoin

from ...protocol import envfile
from ...protocol.failure import Failure
from ..app import App
from ..processes import privileges
from ..run import Run
from ..site import access, accounts
from ..site.env_swap import content as content_of
from ..site.paths import CONFIG_CACHE
from ..web import beacon
from ..web.health import Web
from . import caches

# The label until PHP is known to have forgotten the old files, so that a run that dies before then is done again.
_UNSETTLED = "0" * 64
_ROUTES_CACHE = "bootstrap/cache/routes-v7.php"
_LARAVELS_PART = b"return array (\n"


def replace(run: Run, app: App, scratch: str) -> list[str]:
    """Cache again, with an app from `afresh.booted`, what its release had cached. Returns the files that changed."""
    config = f"{app.directory}/{CONFIG_CACHE}"
    routes = list(filter(os.path.isfile, [f"{app.directory}/{_ROUTES_CACHE}"]))
    app.artisan("config:cache")
    old = {path: content_of(path) for path in [*routes, config]}
    cached = content_of(f"{scratch}/config.php")
    if not caches.labelled(app.directory) and old[config].endswith(cached[len(b"<?php") :]):
        return []
    if routes:  # A route's domain, prefix or presence may come from the config.
        app.artisan("route:cache")
    readers = accounts.of_site(run.context, run.observations[-1])
    token = beacon.secret(run.state, create=True)
    try:
        for path in routes:
            _put(run, path, content_of(f"{scratch}/routes.php"), path, readers)
        put_config(run, app.directory, cached + caches.label(_UNSETTLED), token, readers)
    except Exception:
        for path, content in old.items():
            if content_of(path) != content:
                _overwrite(path, content)
        raise
    return list(old)


def settle(directory: str, settings: str) -> None:
    path = f"{directory}/{CONFIG_CACHE}"
    _overwrite(path, content_of(path).replace(caches.label(_UNSETTLED), caches.label(envfile.digest(settings))))
    caches.keep_env_copy(directory, settings)


def forget(run: Run, release: str, scripts: Sequence[str]) -> bool:
    """Have OPcache drop those scripts: it may never look at their files again. Returns whether PHP was reached."""
    web, live = Web(run.context, release), run.site.release(run.context.live())
    with suppress(Failure):
        if beacon.read(web.get(web.url, scripts).headers):
            return True
    with suppress(Failure), beacon.stand_in([live], web.token) as path:
        return bool(beacon.read(web.get(urljoin(web.url, path), scripts).headers))
    return False


def renew_lost_beacon(run: Run) -> None:
    """Without the secret that their beacons answer to, no release could be shown to be live."""
    with suppress(PermissionError):  # Another account's.
        if run.state.read("beacon"):
            return
        if "beacon" in run.state.damaged:
            run.context.note(f"{run.state.damage('beacon')} It was set aside, and the releases got a new secret.")
        directories = [path for path in map(run.site.release, run.site.names()) if beacon.is_in(path)]
        token = beacon.secret(run.state, create=bool(directories or "beacon" in run.state.damaged))
        for directory in directories:
            _, start, rest = content_of(f"{directory}/{CONFIG_CACHE}").partition(_LARAVELS_PART)
            if start:
                readers = accounts.of_site(run.context, run.context.census.look())
                put_config(run, directory, b"<?php " + start + rest, token, readers)
        if directories and run.previous and run.context.serves_web:
            forget(run, run.previous, [f"{directory}/{CONFIG_CACHE}" for directory in directories])


def put_config(run: Run, directory: str, cached: bytes, token: str, readers: Collection[int]) -> None:
    """It holds the secrets of `.env`, so it has the same readers."""
    path = f"{directory}/{CONFIG_CACHE}"
    _put(run, path, beacon.added_to(cached, token), run.site.env_file() or path, readers)


def _put(run: Run, path: str, content: bytes, model: str, readers: Collection[int]) -> None:
    """By a rename. A disk with no room for that gets it in the old file's own blocks."""
    try:
        for uid in caches.swap(path, content, model, readers):
            raise Failure(f"{privileges.user_name(uid)} could not be given access to a new {path}.")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        access.match_readers(path, model, readers)
        old = content_of(path)
        try:
            run.state.even_when_full(lambda: _overwrite(path, content))
        except OSError:
            _overwrite(path, old)
            raise


def _overwrite(path: str, content: bytes) -> None:
    with open(path, "r+b") as file:
        file.write(content)
        file.truncate()
        file.flush()
        os.fdatasync(file.fileno())
