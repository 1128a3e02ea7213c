"""Making a private tree hold what a manifest lists, from what is already on this server."""

from __future__ import annotations

import os
import stat
from typing import Callable, Iterator

from ....protocol.files.entries import Entries, Entry, content, describe, listings, look, walk
from ....protocol.files.manifest import Manifest
from . import disk


def adopt(wanted: Manifest, held: Manifest) -> None:
    """Turn a release's manifest into one for the tree that `held` describes, vouching for the files they share."""
    for entries, known in (wanted.files, held.files), (wanted.vendor, held.vendor):
        for path, entry in entries.items():
            entries[path] = known[path] if entry.same(known.get(path)) else entry.unseen()


class Mirror:
    """`make_room` is told the bytes and files about to be written. `checkpoint` may raise Stopped at any time."""

    def __init__(
        self,
        root: str,
        manifest: Manifest,
        base: str,
        make_room: Callable[[int, int], None],
        checkpoint: Callable[[], None] = disk.carry_on,
    ) -> None:
        self.root, self.manifest, self.make_room = root, manifest, make_room
        self._base, self._checkpoint = base, checkpoint

    def restore_source(self) -> set[str]:
        """Returns the paths that are nowhere to be had as they were uploaded."""
        return set(self._restore(self.manifest.files, self.manifest.vendor))

    def restore_vendor(self) -> None:
        vendor = self.manifest.vendor
        if (
            vendor
            and not is_intact(self.root, vendor, may_read=False)
            and any(self._restore(vendor, self.manifest.files))
        ):
            drop_vendor(self.root, self.manifest)

    def _restore(self, entries: Entries, others: Entries) -> Iterator[str]:
        missing = self._sweep(entries, others)
        self.make_room(sum(entry.size for entry in missing.values()), len(missing))
        for path, entry in sorted(missing.items()):
            self._checkpoint()
            if entry.is_dir:
                disk.ensure_directory(f"{self.root}/{path}", entry.mode)
            elif copy := _copy(f"{self._base}/{path}", f"{self.root}/{path}", entry, self._checkpoint):
                entries[path] = copy
            else:
                yield path

    def _sweep(self, entries: Entries, others: Entries) -> Entries:
        """Delete all that `entries` cannot vouch for, except `others`, and return what the tree then lacks."""
        missing = dict(entries)
        setgid = os.lstat(self.root).st_mode & stat.S_ISGID

        def visit(path: str, item: os.DirEntry[str]) -> bool:
            entry = missing.get(path)
            if entry:
                status = item.stat(follow_symlinks=False)
                if entry.vouches_for(status):
                    del missing[path]
                    return False
                if entry.is_dir and status.st_mode == entry.mode | setgid:
                    self._checkpoint()
                    del missing[path]
                    return True
            if path not in others:
                disk.remove(f"{self.root}/{path}", self._checkpoint)
            return False

        walk(self.root, visit)
        return missing


def is_intact(root: str, vendor: Entries, may_read: bool = True) -> bool:
    """Whether vendor/ holds just that. Without `may_read`, a file that was merely touched counts as changed.

    A deploy waits for this, so its loop calls nothing for a file that is as it was.
    """
    top = look(f"{root}/vendor", None)
    if not (top and top.same(vendor.get("vendor"))):
        return False
    prefixes, count = ["vendor/"], 1
    for prefix, items in listings(root, prefixes):
        count += len(items)
        for item in items:
            path, status = prefix + item.name, item.stat(follow_symlinks=False)
            if path not in vendor:
                return False
            mode, size, _, inode, ctime = vendor[path]
            if ctime == status.st_ctime_ns and inode == status.st_ino and size == status.st_size:
                continue
            if stat.S_ISDIR(mode) and status.st_mode & ~stat.S_ISGID == mode:
                prefixes.append(f"{path}/")
            elif stat.S_ISDIR(mode) or not (may_read and vendor[path].same(describe(f"{root}/{path}", item, None))):
                return False
    return count == len(vendor)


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
