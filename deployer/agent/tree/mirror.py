"""Making a private tree hold what a manifest lists, from what is already on this server."""

from __future__ import annotations

import os
import stat
from typing import Callable, Iterator

from . import disk
from .entries import Entries, Entry, content, walk
from .manifest import Manifest


def adopt(wanted: Manifest, held: Manifest) -> None:
    """Turn a release's manifest into one for the tree that `held` describes, vouching for the files they share."""
    for entries, known in (wanted.files, held.files), (wanted.vendor, held.vendor):
        for path, entry in entries.items():
            entries[path] = known[path] if entry.same(known.get(path)) else entry.unseen()


def sweep(root: str, manifest: Manifest, checkpoint: Callable[[], None]) -> Entries:
    """Delete all that the manifest cannot vouch for, and return the entries that the tree then lacks."""
    missing = {**manifest.files, **manifest.vendor}
    setgid = os.lstat(root).st_mode & stat.S_ISGID

    def visit(path: str, item: os.DirEntry[str]) -> bool:
        entry = missing.get(path)
        if entry:
            status = item.stat(follow_symlinks=False)
            if entry.vouches_for(status):
                del missing[path]
                return False
            if entry.is_dir and status.st_mode == entry.mode | setgid:
                checkpoint()
                del missing[path]
                return True
        disk.remove(item.path, checkpoint)
        return False

    walk(root, visit)
    return missing


def fill(root: str, manifest: Manifest, missing: Entries, base: str, checkpoint: Callable[[], None]) -> set[str]:
    """Copy missing entries from `base`. Returns the source's paths that it no longer holds as they were uploaded."""
    lost = set()
    for path in sorted(missing):
        checkpoint()
        entries = manifest.files if path in manifest.files else manifest.vendor
        if path not in entries:
            continue
        if missing[path].is_dir:
            disk.ensure_directory(f"{root}/{path}", missing[path].mode)
        elif copy := _copy(f"{base}/{path}", f"{root}/{path}", missing[path], checkpoint):
            entries[path] = copy
        elif entries is manifest.files:
            lost.add(path)
        else:
            drop_vendor(root, manifest)
    return lost


def drop_vendor(root: str, manifest: Manifest) -> None:
    """Composer does not notice a damaged package, so its work is reused whole or not at all."""
    if manifest.vendor:
        manifest.forget_vendor()
        disk.remove(f"{root}/vendor")


def _copy(origin: str, target: str, entry: Entry, checkpoint: Callable[[], None]) -> Entry | None:
    try:
        status = os.lstat(origin)
    except OSError:
        return None
    if stat.S_IFMT(status.st_mode) != stat.S_IFMT(entry.mode) or status.st_size != entry.size:
        return None

    def chunks() -> Iterator[bytes]:
        for chunk in content(origin, entry.mode):
            checkpoint()
            yield chunk

    try:
        # Keeping the mtime keeps the ETag of an unchanged asset.
        copy = disk.create(target, entry.mode, entry.size, chunks(), status.st_mtime_ns)
        if copy.same(entry):
            return copy
    except (PermissionError, FileNotFoundError):
        pass
    disk.remove(target)
    return None
