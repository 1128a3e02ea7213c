"""A source: the files of one release, and where to read each of them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from deployer.client.source import git
from deployer.protocol.failure import Failure
from deployer.protocol.files import sketch
from deployer.protocol.files.entries import DIRECTORY, Entries, Entry, content, parents


class Blob(NamedTuple):
    repository: str
    name: str


class Index(NamedTuple):
    paths: dict[int, str]
    summary: list[int]


@dataclass
class Source:
    """Paths are relative to `directory`, and their content is read from there unless `origins` says otherwise."""

    directory: str
    commit: str | None = None
    author: str = ""
    subject: str = ""
    committed_at: int | None = None  # Unix time
    notes: list[str] = field(default_factory=list)
    entries: Entries = field(default_factory=dict, repr=False)
    origins: dict[str, Blob | str] = field(default_factory=dict, repr=False)
    _index: Index | None = field(default=None, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def has(self, path: str) -> bool:
        """Whether there is a file, symlink or directory at this path."""
        return path in self.entries

    def paths(self) -> list[str]:
        """All files and symlinks."""
        return sorted(path for path, entry in self.entries.items() if not entry.is_dir)

    def read(self, path: str) -> bytes:
        """A file's content, or a symlink's target."""
        return b"".join(chunk for chunks in self.contents([path]) for chunk in chunks)

    def texts(self, paths: Sequence[str]) -> dict[str, str]:
        contents = zip(paths, self.contents(paths), strict=True)
        return {path: b"".join(chunks).decode(errors="replace") for path, chunks in contents}

    def contents(self, paths: Sequence[str]) -> Iterator[Iterator[bytes]]:
        """The content of each file in turn. Read each to its end, or stop altogether."""
        for repository, run in itertools.groupby(paths, self._repository):
            if repository:
                yield from git.blobs(repository, [blob.name for p in run if isinstance(blob := self.origins[p], Blob)])
            else:
                yield from map(self._from_disk, run)

    def index(self) -> Index:
        with self._lock:
            if self._index is None:
                paths = sketch.keyed(self.entries)
                self._index = Index(paths, sketch.summarize(paths))
            return self._index

    def add(self, path: str, entry: Entry) -> None:
        """Put an entry that is read from `directory` in the place of whatever was there."""
        if not entry.is_dir and path in self.entries and self.entries[path].is_dir:
            for below in [other for other in self.entries if other.startswith(f"{path}/")]:
                self.discard(below)
        self.entries[path] = entry
        self.origins.pop(path, None)
        for parent in parents(path):
            if parent in self.entries and self.entries[parent].is_dir:
                break
            self.entries[parent] = DIRECTORY

    def discard(self, path: str) -> None:
        self.entries.pop(path, None)
        self.origins.pop(path, None)

    def _repository(self, path: str) -> str:
        origin = self.origins.get(path)
        return origin.repository if isinstance(origin, Blob) else ""

    def _from_disk(self, path: str) -> Iterator[bytes]:
        entry = self.entries[path]
        left = entry.size
        try:
            for chunk in content(str(self.origins.get(path) or f"{self.directory}/{path}"), entry.mode):
                left -= len(chunk)
                if left < 0:
                    break
                yield chunk
        except OSError as error:
            raise unreadable(error) from error
        if left:
            raise Failure(f"{path} changed while it was being uploaded.", "Let the build finish, then deploy again.")


def unreadable(error: OSError) -> Failure:
    return Failure(f"Cannot read {error.filename}: {error.strerror}.", "Make it readable, or exclude it.")
