"""Creating and deleting files. Nothing here writes through a symlink or into a file that exists."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Callable, Iterable

from ....protocol.failure import Failure
from ....protocol.files.entries import Entry, hasher

# Left over for the manifest, the caches and the journal.
_SPARE_BYTES = 2 * 1024 * 1024
_SPARE_INODES = 64
FREE_SPACE = "Free some space there, or keep fewer releases."


class Stopped(Exception):
    """Background work was asked to make way."""


def carry_on() -> None:
    """The `checkpoint` of work that cannot be interrupted. Others raise Stopped."""


def create(path: str, mode: int, size: int, chunks: Iterable[bytes], mtime: int | None = None) -> Entry:
    """Make a file or a symlink, and describe what was really written."""
    digest = hasher(size)
    if stat.S_ISLNK(mode):
        target = b"".join(chunks)
        digest.update(target)
        os.symlink(target, os.fsencode(path))
        status = os.lstat(path)
    else:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for chunk in chunks:
                digest.update(chunk)
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
            os.fchmod(descriptor, stat.S_IMODE(mode))
            if mtime is not None:
                os.utime(descriptor, ns=(mtime, mtime))
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    return Entry(mode, size, digest.hexdigest(), status.st_ino, status.st_ctime_ns)


def ensure_directory(path: str, mode: int) -> None:
    """Make or adjust a directory, keeping the setgid bit that it inherits. The caller knows that no link is there."""
    with suppress(FileExistsError):
        os.mkdir(path, stat.S_IMODE(mode))
    actual = stat.S_IMODE(os.lstat(path).st_mode)
    wanted = stat.S_IMODE(mode) | actual & stat.S_ISGID
    if actual != wanted:
        os.chmod(path, wanted)


def remove(path: str, checkpoint: Callable[[], None] = carry_on) -> None:
    """Delete whatever is there, read-only directories included. Deletes all it can before it reports an error."""
    checkpoint()
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISDIR(mode):
        os.unlink(path)
        return
    if mode & 0o700 != 0o700:
        os.chmod(path, 0o700)
    for name in os.listdir(path):
        with suppress(OSError):
            remove(f"{path}/{name}", checkpoint)
    os.rmdir(path)


def shortage(space: os.statvfs_result, size: int, count: int) -> str:
    """What a file system lacks to hold `count` more files of `size` bytes in all; empty if they fit."""
    free = space.f_bavail * space.f_frsize
    needed = size + count * min(space.f_frsize, 4096) + _SPARE_BYTES
    if space.f_blocks and free < needed:
        return f"needs {needed / 1e6:.1f} MB, and {free / 1e6:.1f} MB are free"
    # File systems that make inodes on demand report a total of zero.
    if space.f_files and space.f_favail < count + _SPARE_INODES:
        return f"needs {count + _SPARE_INODES} inodes, and {space.f_favail} are free"
    return ""


def require_room(directory: str, size: int, count: int) -> None:
    lack = shortage(os.statvfs(directory), size, count)
    if lack:
        raise Failure(f"There is no space left in {directory}: the release {lack}.", FREE_SPACE)
