"""Telling which files the app has written into a release since it was built."""

from __future__ import annotations

import json
import os

from ....protocol.files.entries import walk
from ....protocol.files.manifest import replacing

# Laravel's own caches, which hold no data.
_IGNORED = ("bootstrap/cache",)


def seal(root: str, record: str) -> None:
    with replacing(record) as file:
        file.write(json.dumps({"version": 1, "files": _regular_files(root)}).encode())


def sealed(record: str) -> set[str] | None:
    """None for a release that was never sealed."""
    try:
        with open(record, "rb") as file:
            return set(json.load(file)["files"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError):
        return set()


def find(root: str, record: str) -> list[str]:
    known = sealed(record)
    return [] if known is None else sorted(path for path in _regular_files(root) if path not in known)


def _regular_files(root: str) -> list[str]:
    found = []

    def visit(path: str, item: os.DirEntry[str]) -> bool:
        if item.is_file(follow_symlinks=False):
            found.append(path)
            return False
        if path in _IGNORED or not item.is_dir(follow_symlinks=False):
            return False
        if os.access(f"{root}/{path}", os.R_OK | os.X_OK):
            return True
        found.append(path)  # Another user's directory may hold anything.
        return False

    walk(root, visit)
    return found
