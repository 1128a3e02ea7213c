"""Our own small files in `<site>/.deployer`: versioned, replaced whole, and writable on a full disk."""

from __future__ import annotations

import errno
import json
import os
from contextlib import suppress
from typing import Callable

from ..failure import Failure
from ..wire import Message

VERSION = 1
_RESERVE_FILES = 8
_RESERVE_BYTES = 64 * 1024


class State:
    def __init__(self, directory: str, may_use_reserve: bool = False) -> None:
        # The reserve is for a rollback: a deploy that can still be refused must not use it up.
        self.directory, self.may_use_reserve = directory, may_use_reserve

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def read(self, name: str) -> Message | None:
        path = self.path(f"{name}.json")
        try:
            with open(path, "rb") as file:
                stored: Message = json.load(file)
            is_newer = stored["version"] > VERSION
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"{path} is damaged: {error}.", "Restore it, or move it away to start anew.") from None
        if is_newer:
            raise Failure(f"{path} was written by a newer artisan-deployer.", "Upgrade artisan-deployer.")
        return stored

    def write(self, name: str, fields: Message, mode: int = 0o644) -> None:
        content = json.dumps({**fields, "version": VERSION}, indent=1).encode()
        self.even_when_full(lambda: replace_file(self.path(f"{name}.json"), content, mode))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(f"{name}.json"))

    def reserve(self) -> None:
        """Set aside the few inodes and blocks that a rollback needs."""
        for path in self._reserve():
            if not os.path.exists(path):
                replace_file(path, os.urandom(_RESERVE_BYTES), 0o600)

    def even_when_full(self, write: Callable[[], None]) -> None:
        for path in self._reserve() if self.may_use_reserve else ():
            try:
                return write()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
            with suppress(FileNotFoundError):
                os.unlink(path)
        return write()

    def _reserve(self) -> list[str]:
        return [self.path(f"reserve-{number}") for number in range(_RESERVE_FILES)]


def replace_file(path: str, content: bytes, mode: int) -> None:
    """Readers see the old content or the new, also after a power cut."""
    staged = f"{path}.next"
    try:
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fdatasync(file.fileno())
        os.rename(staged, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)
