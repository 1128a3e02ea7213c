"""What the accounts that run the site need of a new release."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Collection, Sequence

from ...protocol.failure import Failure
from ..processes import privileges
from . import access
from .access import ENTER, READ, WRITE
from .paths import CONFIG_CACHE, VIEW_CACHE, Site
from .shared import STORAGE_DIRECTORIES


def shipped_storage(release: str) -> list[str]:
    """The directories that the source has under storage/. Asked before that becomes a link to the uploads."""
    storage = f"{release}/storage"
    return [] if os.path.islink(storage) else [os.path.relpath(path, storage) for path, _, _ in os.walk(storage)][1:]


def for_writing(uid: int, release: str, shared: Sequence[str], shipped: Sequence[str]) -> Failure | None:
    """Open the directories that the app writes to. Returns what to do about the first that stays closed."""
    storage = os.path.realpath(f"{release}/storage")
    directories = [storage, *(f"{storage}/{name}" for name in ("app", "framework", "framework/cache"))]
    directories += [f"{storage}/{name}" for name in STORAGE_DIRECTORIES]
    directories += filter(os.path.isdir, (f"{storage}/{name}" for name in ("app/private", *shipped)))
    directories += [f"{release}/bootstrap/cache", f"{release}/{VIEW_CACHE}", *filter(os.path.isdir, shared)]
    closed = [path for path in dict.fromkeys(directories) if not access.grant(uid, path, READ | WRITE | ENTER)]
    for log in os.scandir(f"{storage}/logs"):
        if log.name.endswith(".log") and log.stat(follow_symlinks=False).st_uid == os.geteuid():
            access.grant(uid, log.path, READ | WRITE)
    return _no_access(uid, "write to", closed[0], "rwX") if closed else None


def for_uploads(uid: int, release: str, folders: Sequence[str]) -> None:
    """The account could not make a disk's root itself, since it may not write to the release."""
    for folder in folders:
        with suppress(OSError):  # It is no obstacle to a deploy: the app may never write there.
            os.makedirs(f"{release}/{folder}", exist_ok=True)
            access.grant(uid, f"{release}/{folder}", READ | WRITE | ENTER)


def as_before(uid: int, release: str, live: str, folders: Collection[str]) -> None:
    """A folder that holds code too is opened only if somebody had opened it in the live release."""
    for folder in folders:
        with suppress(OSError):
            if access.can(uid, f"{live}/{folder}", WRITE):
                access.grant(uid, f"{release}/{folder}", READ | WRITE | ENTER)


def for_serving(uids: Collection[int], site: Site, release: str, databases: Sequence[str]) -> None:
    """The cached config holds the secrets of .env, so it gets the same readers before the release is opened."""
    config, env_file = f"{release}/{CONFIG_CACHE}", f"{release}/.env"
    is_cached = os.path.isfile(config)
    if is_cached:
        access.match_readers(config, env_file, uids)
    for uid in uids:
        if not access.can(uid, config if is_cached else env_file, READ):
            raise _no_access(uid, "read", os.path.realpath(env_file), "r")
        for database in databases:
            access.grant(uid, database, READ | WRITE)
            # SQLite makes its journal beside the database. The site's root is not opened: it holds `current`.
            if os.path.dirname(database) != site.root:
                access.grant(uid, os.path.dirname(database), READ | WRITE | ENTER)
    os.chmod(release, os.stat(release).st_mode & 0o7000 | 0o755)


def _no_access(uid: int, verb: str, path: str, bits: str) -> Failure:
    name = privileges.user_name(uid)
    return Failure(f"{name} runs the site, and cannot {verb} {path}.", f"Run: sudo setfacl -m u:{name}:{bits} {path}")
