"""SQLite databases. Laravel keeps its own inside the release, where the next deploy would lose it."""

from __future__ import annotations

import os
from typing import Callable, Sequence

from ...protocol.failure import Failure
from . import shared
from .paths import Site
from .presence import require_in_sight


def link(
    site: Site, release: str, top: str, files: Sequence[str], needed: str | None, is_shipped: Callable[[str], bool]
) -> list[str]:
    """Give a release the one real copy of each database that the app in `top` names, and return those copies.

    `needed` is created if no release has had it. A database that came with the source is the release's own.
    """
    homes = []
    for file in files:
        path = _within_release(site, top, os.path.normpath(file))
        place = file if path is None else f"{site.release(release)}/{path}"
        if path is None or path.startswith("storage/"):
            home = _outside(site, place, file == needed)
        elif os.path.isfile(place) and not os.path.islink(place) and is_shipped(path):
            continue
        else:
            home = _inside(site, release, path, file == needed)
        homes += [home] if os.path.isfile(home) else []
    return homes


def _within_release(site: Site, top: str, file: str) -> str | None:
    if file.startswith(top + "/"):
        return os.path.relpath(file, top)
    if site.route(file) == "current":
        return file.rpartition("/current/")[2]
    if (site.route(file) or site.release_of(os.path.realpath(file))) and os.path.exists(file):
        raise Failure(
            f"The SQLite database {file} lies in a release that will be pruned one day.",
            f"In .env, give its path through {site.link} if that is the live release; the deploy then moves it. "
            f"Otherwise move it into {site.shared} while the site is down.",
        )
    return None


def _outside(site: Site, file: str, is_needed: bool) -> str:
    # On a live site, a missing file is more likely a typing error than a wish for an empty database.
    if is_needed and not site.current() and os.path.isdir(os.path.dirname(file)):
        _create(file)
    return os.path.realpath(file)


def _inside(site: Site, release: str, path: str, is_needed: bool) -> str:
    home = os.path.realpath(f"{site.release(release)}/{path}")
    if site.release_of(home) is not None:  # It is not under a shared path.
        live = os.path.realpath(f"{site.link}/{path}")
        if is_needed:
            require_in_sight(live)
        if not os.path.isfile(live):
            home = f"{site.shared}/{path}"
        else:
            home = shared.move_database(site, live, path) if site.release_of(live) else live
        if is_needed or os.path.isfile(home):
            shared.link(site.release(release), path, home)
    if is_needed:
        os.makedirs(os.path.dirname(home), exist_ok=True)
        _create(home)
    return home


def _create(file: str) -> None:
    if not os.path.exists(file):
        os.close(os.open(file, os.O_RDONLY | os.O_CREAT, 0o640))
