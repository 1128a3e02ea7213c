"""Telling which files the app has written into a release since it was built.

A seal lists the files, and for each directory that had been left alone, its inode, its ctime and where its files are in
that list. While those two are the same, so are the names in it, and it need not be listed again.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from typing import Any

from ....protocol.files.manifest import replacing

# Laravel's own caches, which hold no data.
_IGNORED = ("bootstrap/cache",)


def seal(root: str, record: str, earlier: str) -> None:
    """`earlier` may be a seal of the same tree."""
    with replacing(record) as file:
        # A directory changed in this very tick of the file system's clock could change again and keep its ctime.
        files, directories = _list(root, _read(earlier) or {}, settled=os.fstat(file.fileno()).st_ctime_ns)
        file.write(json.dumps({"version": 1, "files": files, "directories": directories}).encode())


def sealed(record: str) -> set[str] | None:
    """None for a release that was never sealed."""
    known = _read(record)
    return None if known is None else set(known.get("files", ()))


def find(root: str, record: str) -> list[str]:
    known = _read(record)
    return [] if known is None else sorted(set(_list(root, known)[0]).difference(known.get("files", ())))


def _read(record: str) -> dict[str, Any] | None:
    try:
        with open(record, "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        return {}


def _list(root: str, known: dict[str, Any], settled: int = 0) -> tuple[list[str], dict[str, list[int]]]:
    before, children = known.get("directories", {}), defaultdict(list)
    for path in filter(None, before):
        children[path.rpartition("/")[0]].append(path)
    files: list[str] = []
    directories, waiting = {}, [""]
    while waiting:
        path, start = waiting.pop(), len(files)
        status = os.stat(f"{root}/{path}")
        stamp = [status.st_ino, status.st_ctime_ns]
        if before.get(path, [])[:2] == stamp:
            files += known["files"][slice(*before[path][2:])]
            waiting += children[path]
        elif os.access(f"{root}/{path}", os.R_OK | os.X_OK):
            for item in os.scandir(f"{root}/{path}"):
                inner = f"{path}/{item.name}" if path else item.name
                if item.is_file(follow_symlinks=False):
                    files.append(inner)
                elif item.is_dir(follow_symlinks=False) and inner not in _IGNORED:
                    waiting.append(inner)
        else:
            files.append(path)  # Another user's directory may hold anything.
        directories[path] = [*stamp, start, len(files)] if status.st_ctime_ns < settled else []
    return files, directories
