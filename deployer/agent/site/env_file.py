"""The site's `.env`: whether Laravel can read it, and putting the old one back after an env-push that died."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ...protocol import envfile
from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from .. import flush
from . import history, lock, moving
from .paths import Site
from .state import State, Stored

if TYPE_CHECKING:
    from ..context import Context

# Beside `.env` during a push: the new file until it takes its place, and a copy of the old one until the end.
PUSHED, REPLACED = ".pushed", ".replaced"
UNPROVEN = (
    "An env-push was cut off before its .env was proven. The next deploy, rollback or push puts the old one back."
)


def require(site: Site) -> str:
    path = site.env_file()
    fix = f"Upload one with `invoke env-push --file .env.production`, or create {site.shared}/.env on the server."
    if not path:
        raise Failure(f"There is no .env in {site.shared}.", fix)
    if not os.access(path, os.R_OK):
        raise Failure(f"The deploy account cannot read {path}.", "Give it read access: the config is cached from it.")
    if not envfile.parse(read_text(path)):
        raise Failure(f"{path} is empty.", fix)
    return path


def backups(site: Site) -> str:
    return f"{site.state}/env-backups"


def backup_name(site: Site) -> str:
    os.makedirs(backups(site), 0o700, exist_ok=True)
    return f"{backups(site)}/{history.stamp(time.time())}-{os.getpid()}"


def is_unproven(site: Site) -> bool:
    """Whether the next run will put the old file back. It takes no lock."""
    state, path = State(site.state), site.env_file()
    if not path or not _is_swapped(path) or lock.is_held(state):
        return False
    return _died_unproven(state.read("journal"), "journal" in state.damaged) and not _was_edited(path)


def standing(site: Site) -> str | None:
    """The file that the next run starts from."""
    path = site.env_file()
    return f"{path}{REPLACED}" if is_unproven(site) else path


def heal(context: Context, held: lock.Lock) -> None:
    path = context.site.env_file()
    if not path or not (held.interrupted or held.found_damaged):
        return
    if _is_swapped(path) and _died_unproven(held.interrupted, held.found_damaged):
        if _was_edited(path):
            context.note(f"{path} is from an env-push that was cut off, but was edited since, so it stays.")
        else:
            _keep_unproven(context, path)
            put_back(context, path)
    clean_up(path)


def _keep_unproven(context: Context, path: str) -> None:
    """It may hold a key that has encrypted something by now."""
    try:
        kept = f"{backup_name(context.site)}.unproven"
        moving.twin(path, kept)
    except OSError as error:  # A full disk must not block the way back.
        context.note(f"The .env of the env-push that was cut off could not be kept: {error.strerror}.")
    else:
        context.note(f"The .env of the env-push that was cut off is kept as {kept}.")


def put_back(context: Context, path: str) -> None:
    """One rename, so it needs no room on the disk."""
    os.rename(path + REPLACED, path)
    flush.names_in(os.path.dirname(path), context.note)
    context.note("The previous .env is back in place.")


def clean_up(path: str) -> None:
    for suffix in REPLACED, PUSHED:  # In the other order, a kill between them would look like a swap.
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


def _is_swapped(path: str) -> bool:
    return os.path.exists(path + REPLACED) and not os.path.exists(path + PUSHED)


def _was_edited(path: str) -> bool:
    """The new file was written before the old one was copied."""
    return os.stat(path).st_mtime_ns > os.stat(path + REPLACED).st_ctime_ns


def _died_unproven(journal: Stored | None, is_damaged: bool) -> bool:
    """A push that has no release only writes the file, and one that prunes has passed."""
    if not journal:
        return is_damaged
    return journal["action"] == "env-push" and bool(journal.get("release")) and journal["step"] != "prune"
