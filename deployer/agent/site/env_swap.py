"""Swapping the site's `.env` for a new one, with the same readers, a backup and a way back."""

from __future__ import annotations

import glob
import os
from contextlib import suppress

from ...protocol.failure import Failure
from ...protocol.stored import replace_file
from .. import flush
from ..context import Context
from ..processes import privileges
from . import access, accounts, env_file
from .paths import Site

BACKUPS_KEPT = 10


def content(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def standing(site: Site) -> bytes | None:
    path = env_file.standing(site)
    return content(path) if path else None


def _backups(site: Site, pattern: str) -> list[str]:
    """Oldest first."""
    return sorted(glob.glob(f"{glob.escape(env_file.backups(site))}/{pattern}"), key=os.path.getmtime)


def last_replaced(site: Site) -> str:
    """The backup that `--undo` restores. A push that died can have left one of the present file."""
    present = standing(site)
    found = [path for path in _backups(site, "*.env") if content(path) != present]
    if not found:
        raise Failure(f"There is no earlier .env in {env_file.backups(site)}.", "Only env-push keeps one there.")
    return found[-1]


class Change:
    """A new `.env`. It lies beside the old one, where the live release does not look, until `install`."""

    def __init__(self, context: Context, new: bytes) -> None:
        self._context, self._new, self.text = context, new, new.decode(errors="replace")
        self.path = context.site.env_file() or f"{context.site.shared}/.env"
        self.old = standing(context.site)
        self.old_text = (self.old or b"").decode(errors="replace")
        self.staged, self._undo = self.path + env_file.PUSHED, self.path + env_file.REPLACED
        self.is_installed = False
        self.backup: str | None = None

    def stage(self) -> None:
        if (content(self.path) if os.path.exists(self.path) else None) != self.old:
            raise Failure(f"{self.path} changed while we waited.", "See `invoke env-diff`, and push again.")
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        uids = accounts.of_site(self._context, self._context.census.look())
        replace_file(self.staged, self._new, 0o600)
        if self.old is not None:
            owner = {os.stat(self.path).st_uid}
            replace_file(self._undo, self.old, 0o600)
            was = os.stat(self.path)
            for path in [self._undo, *[self.staged] * (self._new == self.old)]:  # It must not look edited.
                os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
            access.match_readers(self._undo, self.path, uids | owner)
            access.match_readers(self.staged, self.path, owner)
            os.chmod(self.staged, os.stat(self.staged).st_mode & 0o770)
        else:
            access.match_readers(self.staged, self.staged, ())  # Drops what a default ACL passed on.
        for uid in uids:
            if not access.grant(uid, self.staged, access.READ):
                name = privileges.user_name(uid)
                fix = f"Turn on ACLs for that filesystem, or add the deploy account to {name}'s group."
                raise Failure(f"{name} runs the site, and cannot be given access to {self.path}.", fix)

    def install(self) -> None:
        if self.is_installed:
            return
        if self.old is not None and self.old != self._new:
            self.backup = f"{env_file.backup_name(self._context.site)}.env"
            replace_file(self.backup, self.old, 0o600)
            for path in _backups(self._context.site, "*")[:-BACKUPS_KEPT]:
                os.unlink(path)
        os.rename(self.staged, self.path)
        self.is_installed = True
        flush.names_in(os.path.dirname(self.path), self._context.note)

    def undo(self) -> None:
        if self.is_installed and self.old is not None:
            env_file.put_back(self._context, self.path)
            self.is_installed = False
            with suppress(FileNotFoundError):
                os.unlink(self.backup or "")
