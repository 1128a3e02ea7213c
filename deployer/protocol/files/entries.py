"""What a tree holds at one path. Client and agent describe files the same way, by git's hash of their content."""

from __future__ import annotations

import hashlib
import os
import stat
from typing import Callable, Dict, Iterable, Iterator, NamedTuple, Protocol, Sequence

CHUNK = 240 * 1024
LINK = stat.S_IFLNK | 0o777


class Entry(NamedTuple):
    """`inode` and `ctime` say which file on disk was seen to hold this content. No edit can keep them both."""

    mode: int
    size: int = 0
    digest: str = "-"
    inode: int = 0
    ctime: int = 0

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def same(self, other: Entry | None) -> bool:
        return other is not None and self.digest == other.digest and self.mode == other.mode

    def vouches_for(self, status: os.stat_result) -> bool:
        return self.ctime == status.st_ctime_ns and self.inode == status.st_ino and self.size == status.st_size

    def unseen(self) -> Entry:
        return Entry(self.mode, self.size, self.digest)


Entries = Dict[str, Entry]
DIRECTORY = Entry(stat.S_IFDIR | 0o755)


class Hash(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def hexdigest(self) -> str: ...


def hasher(size: int) -> Hash:
    return hashlib.sha1(b"blob %d\0" % size)


def digest_of(size: int, chunks: Iterable[bytes]) -> str:
    digest = hasher(size)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def content(path: str, mode: int) -> Iterator[bytes]:
    """A file's bytes, or a symlink's target. Never waits on a FIFO that has taken the file's place."""
    if stat.S_ISLNK(mode):
        yield os.readlink(os.fsencode(path))
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while chunk := os.read(descriptor, CHUNK):
            yield chunk
    finally:
        os.close(descriptor)


def read(path: str, mode: int = 0) -> bytes:
    return b"".join(content(path, mode))


def describe(location: str, item: os.DirEntry[str], known: Entry | None) -> Entry | None:
    """The entry for something on disk, read only if `known` cannot vouch for it. None for sockets and the like."""
    return _describe(location, item.stat(follow_symlinks=False), known)


def look(location: str, known: Entry | None) -> Entry | None:
    """The same for a path, at which there may be nothing."""
    try:
        return _describe(location, os.lstat(location), known)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _describe(location: str, status: os.stat_result, known: Entry | None) -> Entry | None:
    if known and known.vouches_for(status):
        return known
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        # We must be able to fill it, and setgid comes from the directory above.
        return Entry((mode | 0o700) & ~stat.S_ISGID)
    if stat.S_ISLNK(mode):
        mode = LINK
    elif not stat.S_ISREG(mode):
        return None
    digest = digest_of(status.st_size, content(location, mode))
    return Entry(mode, status.st_size, digest, status.st_ino, status.st_ctime_ns)


def listings(root: str, prefixes: list[str]) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each directory of `prefixes`, with its items. The caller adds those that it wants entered, with a final slash."""
    while prefixes:
        prefix = prefixes.pop()
        # By descriptor, each stat skips the walk down from /. An item's own `path` is then only its name.
        directory = os.open(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield prefix, list(os.scandir(directory))
        finally:
            os.close(directory)


def walk(root: str, visit: Callable[[str, os.DirEntry[str]], bool], below: str = "") -> None:
    """Visit everything under root/below by its path from root. Enters the real directories that `visit` accepts."""
    prefixes = [f"{below}/" if below else ""]
    for prefix, items in listings(root, prefixes):
        for item in items:
            path = prefix + item.name
            if visit(path, item) and item.is_dir(follow_symlinks=False):
                prefixes.append(path + "/")


def scan(root: str, below: str, known: Entries) -> Entries:
    found: Entries = {}

    def visit(path: str, item: os.DirEntry[str]) -> bool:
        entry = describe(f"{root}/{path}", item, known.get(path))
        if entry:
            found[path] = entry
        return True

    walk(root, visit, below)
    return found


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, tops: Iterable[str]) -> bool:
    return not {path, *parents(path)}.isdisjoint(tops)


def some(paths: Sequence[str], limit: int = 6) -> str:
    """A few names, fit to print on one line."""
    shown = ", ".join(path if path.isprintable() else ascii(path) for path in sorted(paths)[:limit])
    return f"{shown} and {len(paths) - limit} more" if len(paths) > limit else shown
