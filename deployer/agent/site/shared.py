"""What outlives a release: `.env`, `storage` and the other shared paths."""

from __future__ import annotations

import filecmp
import os
import shutil
from typing import Mapping, Sequence

from .. import envfile
from ..commands import read_text
from ..failure import Failure
from .paths import Site

STORAGE_DIRECTORIES = ("app/public", "framework/cache/data", "framework/sessions", "framework/views", "logs")
_DISPOSABLE = ("/.gitignore", "/storage/logs", "/storage/framework/views", "/storage/framework/cache")
_AT_CWD, _RENAME_EXCHANGE = -100, 2


def require_env(site: Site) -> str:
    path = site.env_file()
    fix = f"Upload one with `invoke env-push --file .env.production`, or create {site.shared}/.env on the server."
    if not path:
        raise Failure(f"There is no .env in {site.shared}.", fix)
    if not os.access(path, os.R_OK):
        raise Failure(f"The deploy account cannot read {path}.", "Give it read access: the config is cached from it.")
    text = read_text(path)
    if not envfile.parse(text):
        raise Failure(f"{path} is empty.", fix)
    if text.startswith("\ufeff"):
        raise Failure(f"{path}, line 1: Laravel cannot read the byte order mark.", "Save it as UTF-8 without a BOM.")
    return path


def link_paths(site: Site, release: str, configured: Sequence[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Replace each shared path in a release with a link. Returns where each leads."""
    directory = site.release(release)
    targets = {path: _home(site, path, directory) for path in (".env", "storage", *configured) if path not in inherited}
    targets.update(inherited)
    for name in STORAGE_DIRECTORIES:
        os.makedirs(os.path.join(targets["storage"], name), exist_ok=True)
    for path, target in sorted(targets.items()):
        if not any(path.startswith(f"{other}/") for other in targets):
            link(directory, path, target)
    return targets


def _home(site: Site, path: str, new_release: str) -> str:
    """Where a shared path really is. Data that the live release holds itself moves out, and is never replaced."""
    live, shared = os.path.join(site.link, path), os.path.join(site.shared, path)
    if os.path.exists(live) and site.release_of(os.path.realpath(live)) is None:
        return os.path.realpath(live)
    os.makedirs(os.path.dirname(shared), exist_ok=True)
    at_root = os.path.join(site.root, path)
    is_taken = os.path.exists(shared)
    if os.path.isdir(live) and not is_taken:
        _move_in_use(os.path.realpath(live), shared)
    elif _is_sqlite(live):
        return move_database(site, os.path.realpath(live), path)
    elif os.path.isfile(live) and not is_taken:
        shutil.copy2(live, shared)
    elif os.path.exists(live) and path in (".env", "storage") and not _is_covered(live, shared):
        raise Failure(
            f"The live release has its own {path}, and {shared} exists too.",
            f"Merge them into one, or move {shared} away so that the live one takes its place.",
        )
    elif not is_taken and path in (".env", "storage") and os.path.exists(at_root):
        return at_root  # Forge and Envoyer keep them there.
    elif not is_taken:
        _seed(os.path.join(new_release, path), shared)
    return shared


def _is_sqlite(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _is_covered(live: str, shared: str) -> bool:
    """Whether nothing is lost when `shared` takes the place of `live`. Some tools share storage/ piece by piece."""
    if os.path.realpath(live) == os.path.realpath(shared) or live.endswith(_DISPOSABLE):
        return True
    if os.path.isdir(live) and not os.path.islink(live):
        return all(_is_covered(f"{live}/{name}", f"{shared}/{name}") for name in os.listdir(live))
    return os.path.isfile(live) and os.path.isfile(shared) and filecmp.cmp(live, shared, shallow=False)


def _seed(source: str, shared: str) -> None:
    if os.path.exists(source):
        shutil.move(source, shared)
    elif not os.path.splitext(shared)[1]:
        os.makedirs(shared)


def move_database(site: Site, database: str, path: str) -> str:
    """Move its whole directory: the WAL and journal files must stay beside a database that is being written."""
    if not os.path.dirname(path):
        raise _cannot_move(database, "it is at the top of the release")
    destination = os.path.join(site.shared, os.path.dirname(path))
    if os.path.exists(destination):
        destination += f"-{site.release_of(database)}"
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    _move_in_use(os.path.dirname(database), destination)
    return os.path.join(destination, os.path.basename(database))


def _move_in_use(directory: str, destination: str) -> None:
    """Swap a directory with a link to its new place in one step, so that its old path never stops working."""
    import ctypes

    if not (os.path.islink(destination) and os.readlink(destination) == destination):  # Left by a killed run.
        os.symlink(destination, destination)
    exchange = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if not exchange or exchange(_AT_CWD, os.fsencode(directory), _AT_CWD, os.fsencode(destination), _RENAME_EXCHANGE):
        os.unlink(destination)
        raise _cannot_move(directory, os.strerror(ctypes.get_errno()) if exchange else "renameat2 is missing")


def _cannot_move(path: str, why: str) -> Failure:
    return Failure(
        f"{path} is data inside a release, and cannot be moved safely while the site runs ({why}).",
        "Run `php artisan down` and stop the workers. Move it (a database with its -wal and -shm files) into the "
        "site's shared/ directory, and leave a symlink in its place. Start the site, and deploy again.",
    )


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
