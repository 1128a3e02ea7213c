"""What outlives a release: `.env`, `storage` and the other shared paths."""

from __future__ import annotations

import os
import shutil
from typing import Callable, Mapping, Sequence

from ...protocol.failure import Failure
from ...protocol.files.entries import some
from . import moving
from .paths import Site
from .presence import require_in_sight

STORAGE_DIRECTORIES = ("app/public", "framework/cache/data", "framework/sessions", "framework/views", "logs")
_DISPOSABLE = ("/.gitignore", "/storage/logs", "/storage/framework/views", "/storage/framework/cache")
_ALWAYS_SHARED = (".env", "storage")


def link_paths(
    site: Site, release: str, configured: Sequence[str], inherited: Mapping[str, str], is_in_git: Callable[[str], bool]
) -> dict[str, str]:
    """Replace each shared path in a release with a link. Returns where each leads.

    `is_in_git` says of a file in the live release that it is as it was committed, and so is no loss.
    """
    directory = site.release(release)
    paths = [path for path in (*_ALWAYS_SHARED, *configured) if path not in inherited]
    for path in paths:
        require_no_clash(site, path, is_in_git)
    targets = {path: _home(site, path, directory, is_in_git) for path in sorted(paths)}
    targets.update(inherited)
    for name in STORAGE_DIRECTORIES:
        os.makedirs(os.path.join(targets["storage"], name), exist_ok=True)
    for path, target in sorted(targets.items()):
        if not any(path.startswith(f"{other}/") for other in targets):
            link(directory, path, target)
    return targets


def require_no_clash(site: Site, path: str, is_in_git: Callable[[str], bool]) -> None:
    live, shared = os.path.realpath(f"{site.link}/{path}"), f"{site.shared}/{path}"
    require_in_sight(live)
    if os.path.exists(live) and site.release_of(live) and not moving.is_sqlite(live):
        require_mergeable(path, live, shared, _spare(live, path, is_in_git))


def require_mergeable(path: str, live: str, home: str, is_spare: Callable[[str], bool]) -> None:
    clashing = [path + file[len(live) :] for file in moving.clashes(live, home, is_spare)]
    if clashing:
        raise Failure(
            f"The live release has its own {path}, and {home} exists too. They differ in {some(clashing)}.",
            "Keep one version of each, by removing or renaming the other. The deploy merges the rest.",
        )


def _spare(live: str, path: str, is_in_git: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda file: file.endswith(_DISPOSABLE) or is_in_git(path + file[len(live) :])


def _home(site: Site, path: str, new_release: str, is_in_git: Callable[[str], bool]) -> str:
    """Where a shared path really is. Data that the live release holds itself moves out, and is never replaced."""
    live, shared = os.path.realpath(f"{site.link}/{path}"), f"{site.shared}/{path}"
    if os.path.exists(live) and site.release_of(live) is None:
        return live
    os.makedirs(os.path.dirname(shared), exist_ok=True)
    at_root = os.path.join(site.root, path)
    if os.path.isdir(live):
        if not (path == "storage" and os.path.isdir(shared) and _is_covered(live, shared)):
            moving.move_out(live, shared, _spare(live, path, is_in_git))
    elif moving.is_sqlite(live):
        return move_database(site, live, path)
    elif os.path.exists(shared):
        pass
    elif os.path.isfile(live):
        _move_file(live, shared)
    elif path in _ALWAYS_SHARED and os.path.exists(at_root):
        return at_root  # Forge and Envoyer keep them there.
    else:
        _seed(os.path.join(new_release, path), shared)
    return shared


def _is_covered(live: str, shared: str) -> bool:
    """Some tools share storage/ piece by piece, and it then holds nothing that would need to move."""
    if os.path.realpath(live) == os.path.realpath(shared) or live.endswith(_DISPOSABLE):
        return True
    is_directory = os.path.isdir(live) and not os.path.islink(live)
    return is_directory and all(_is_covered(f"{live}/{name}", f"{shared}/{name}") for name in os.listdir(live))


def _move_file(live: str, shared: str) -> None:
    try:
        moving.move_in_use(live, shared)
    except moving.CannotMove:
        moving.twin(live, shared)


def _seed(source: str, shared: str) -> None:
    if os.path.exists(source):
        shutil.move(source, shared)
    elif not os.path.splitext(shared)[1]:
        os.makedirs(shared)


def move_database(site: Site, database: str, path: str) -> str:
    """Move its whole directory: the WAL and journal files must stay beside a database that is being written."""
    if not os.path.dirname(path):
        raise moving.CannotMove(database, "it is at the top of the release")
    destination = os.path.join(site.shared, os.path.dirname(path))
    if os.path.exists(destination):
        destination += f"-{site.release_of(database)}"
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    moving.anchor_links(os.path.dirname(database))
    moving.move_in_use(os.path.dirname(database), destination)
    return os.path.join(destination, os.path.basename(database))


def link(release: str, path: str, target: str) -> None:
    place = os.path.join(release, path)
    if not (os.path.realpath(os.path.dirname(place)) + "/").startswith(release + "/"):
        raise Failure(
            f"The shared path {path} lies behind a symlink that leaves the release.", "Share that link instead."
        )
    if os.path.isdir(place) and not os.path.islink(place):
        shutil.rmtree(place)
    elif os.path.lexists(place):
        os.unlink(place)
    os.makedirs(os.path.dirname(place), exist_ok=True)
    os.symlink(target, place)
