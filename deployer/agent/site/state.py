"""Our own small files in `<site>/.deployer`: versioned, replaced whole, and writable on a full disk."""

from __future__ import annotations

import errno
import json
import os
import time
from contextlib import suppress
from typing import Any, Callable, Dict

from ...protocol.failure import Failure
from ...protocol.stored import fits, replace_file
from . import shapes

Stored = Dict[str, Any]  # A file's JSON, in the shape that shapes.py gives it.
_VERSIONS = {"history": 2}  # Every other file is at 1.
_RESERVE_FILES = 8
_RESERVE_BYTES = 64 * 1024


class State:
    def __init__(self, directory: str, may_use_reserve: bool = False) -> None:
        # The reserve is for a rollback: a deploy that can still be refused must not use it up.
        self.directory, self.may_use_reserve = directory, may_use_reserve
        # The text of each file that could not be believed. It reads as missing, and the next write sets it aside.
        self.damaged: dict[str, str] = {}

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def read(self, name: str) -> Stored | None:
        path = self.path(f"{name}.json")
        self.damaged.pop(name, None)
        try:
            with open(path, "rb") as file:
                text = file.read().decode(errors="replace")
        except OSError as error:
            if error.errno == errno.ENOENT:
                return None
            if error.errno not in (errno.EISDIR, errno.EIO):
                raise
            text = ""
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            stored: Stored = json.loads(text)
            if stored["version"] > _VERSIONS.get(name, 1):
                raise Failure(f"{path} was written by a newer artisan-deployer.", "Upgrade artisan-deployer.")
            if fits(stored, shapes.FILES.get(name, {})):
                return stored
        self.damaged[name] = text
        return None

    def write(self, name: str, fields: Stored, mode: int = 0o644) -> None:
        content = json.dumps({**fields, "version": _VERSIONS.get(name, 1)}, indent=1).encode()
        self._set_aside(name)
        self.even_when_full(lambda: replace_file(self.path(f"{name}.json"), content, mode))

    def remove(self, name: str) -> None:
        self._set_aside(name)
        with suppress(FileNotFoundError):
            os.unlink(self.path(f"{name}.json"))

    def _set_aside(self, name: str) -> None:
        if self.damaged.pop(name, None) is not None:
            path = self.path(f"{name}.json")
            is_taken = os.path.lexists(f"{path}.damaged")
            with suppress(FileNotFoundError):
                self.even_when_full(lambda: os.rename(path, f"{path}.damaged" + f"-{time.time_ns()}" * is_taken))

    def damage(self, name: str) -> str:
        return f"{self.path(name)}.json is damaged."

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
