"""Telling which files the app has written into a release since it was built."""

from __future__ import annotations

import json
import os

from ....protocol.files.entries import listings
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
    found, prefixes = [], [""]
    for prefix, items in listings(root, prefixes):
        files = [prefix + item.name for item in items if item.is_file(follow_symlinks=False)]
        found += files
        for item in items if len(files) < len(items) else ():
            if item.is_dir(follow_symlinks=False) and (path := prefix + item.name) not in _IGNORED:
                if os.access(f"{root}/{path}", os.R_OK | os.X_OK):
                    prefixes.append(f"{path}/")
                else:
                    found.append(path)  # Another user's directory may hold anything.
    return found
