"""Keeping Composer's scripts away from the cache, which the live release uses, and which may share Redis with its jobs.

No variable names every store of every app. But whatever boots the app loads bootstrap/app.php, so one statement goes
in there for as long as the scripts run. The release is still private then.
"""

from __future__ import annotations

import os
import re
from contextlib import contextmanager, suppress
from typing import Callable, Iterator

from ...app import php_source
from . import disk

_SCRIPT = ".deployer-cache.php"
# On the same line, so that errors keep their line numbers.
_STATEMENT = f" if (! isset($deployerStandIn)) return (require __DIR__.'/{_SCRIPT}')(__FILE__); ".encode()
_BLANK = rb"(?:\s|//[^\n]*\n|#[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/)*"
# PHP allows nothing before these.
_OPENING = re.compile(rb"<\?php(?:%b(?:declare\s*\([^)]*\)\s*;|namespace\b[^;{]*[;{]))*" % _BLANK, re.IGNORECASE)


@contextmanager
def in_place(root: str) -> Iterator[None]:
    bootstrap = os.path.realpath(f"{root}/bootstrap/app.php")
    if not (bootstrap.startswith(f"{root}/") and os.path.isfile(bootstrap)):
        yield
        return
    script = f"{os.path.dirname(bootstrap)}/{_SCRIPT}"
    with open(script, "w") as file:
        file.write(php_source("php/stand_in_cache"))
    _rewrite(bootstrap, lambda code: _OPENING.sub(lambda opening: opening[0] + _STATEMENT, code, 1))
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            _rewrite(bootstrap, lambda code: code.replace(_STATEMENT, b""))  # A script's own changes stay.
        disk.remove(script)


def _rewrite(path: str, change: Callable[[bytes], bytes]) -> None:
    status = os.stat(path)
    with open(path, "rb") as file:
        code = change(file.read())
    os.unlink(path)
    disk.create(path, status.st_mode, len(code), [code], status.st_mtime_ns)
