"""Swapping the site's `.env` for a new one, with the same readers, a backup and a way back."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from .. import envfile, flush
from ..context import Context
from ..failure import Failure
from ..site import access, accounts
from ..site.state import replace_file
from ..workers import privileges

BACKUPS_KEPT = 10


def content(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


class Change:
    """A new `.env`. It lies beside the old one, where the live release does not look, until `install`."""

    def __init__(self, context: Context, text: str) -> None:
        self._context, self.text = context, text
        self.path = context.site.env_file() or f"{context.site.shared}/.env"
        self.old = content(self.path) if os.path.exists(self.path) else None
        self.staged, self._undo = f"{self.path}.pushed", f"{self.path}.replaced"
        self.is_installed = False
        self.backup: str | None = None

    @property
    def old_values(self) -> dict[str, str]:
        return envfile.values((self.old or b"").decode(errors="replace"))

    def stage(self) -> None:
        if (content(self.path) if os.path.exists(self.path) else None) != self.old:
            raise Failure(f"{self.path} changed while we waited.", "See `invoke env-diff`, and push again.")
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        uids = accounts.of_site(self._context, self._context.census.look())
        replace_file(self.staged, self.text.encode(), 0o600)
        if self.old is not None:
            owner = {os.stat(self.path).st_uid}
            replace_file(self._undo, self.old, 0o600)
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
        if self.old is not None and self.old != self.text.encode():
            directory = f"{self._context.site.state}/env-backups"
            os.makedirs(directory, 0o700, exist_ok=True)
            self.backup = f"{directory}/{time.strftime('%Y%m%d%H%M%S', time.gmtime())}-{os.getpid()}.env"
            replace_file(self.backup, self.old, 0o600)
            for name in sorted(os.listdir(directory))[:-BACKUPS_KEPT]:
                os.unlink(f"{directory}/{name}")
        os.rename(self.staged, self.path)
        self.is_installed = True
        flush.names_in(os.path.dirname(self.path), self._context.note)

    def undo(self) -> None:
        if self.is_installed and self.old is not None:
            os.rename(self._undo, self.path)
            self.is_installed = False
            flush.names_in(os.path.dirname(self.path), self._context.note)
            self._context.note("The previous .env is back in place.")

    def clean_up(self) -> None:
        for path in self.staged, self._undo:
            with suppress(FileNotFoundError):
                os.unlink(path)
