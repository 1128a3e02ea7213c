"""One release's files, and what we remember about them in `.deployer/files`."""

from __future__ import annotations

import json
import os
import shutil
import stat
from contextlib import suppress
from functools import cached_property
from typing import Any, Sequence

from ...protocol.files.entries import Entries, Entry, look
from ...protocol.files.manifest import replacing
from ..site.history import History
from ..site.paths import Site
from .tree import disk
from .tree.store import Trees

VERSION = 1


class Page:
    """One JSON file. One that is damaged, or of another version, reads as empty: less is then known to be ours."""

    def __init__(self, path: str) -> None:
        self._path, self._stored = path, "{}"
        self.fields: dict[str, Any] = {}
        try:
            with open(path) as file:
                fields = json.load(file)
            if fields.pop("version") == VERSION and all(isinstance(part, dict) for part in fields.values()):
                self.fields, self._stored = fields, json.dumps(fields)
        except PermissionError:  # It is whole, and may be all that says where the uploads are.
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            pass

    def part(self, name: str) -> dict[str, Any]:
        part: dict[str, Any] = self.fields.setdefault(name, {})
        return part

    def save(self) -> None:
        fields = {name: part for name, part in self.fields.items() if part}
        if json.dumps(fields) != self._stored:
            with replacing(self._path) as file:
                file.write(json.dumps({"version": VERSION, **fields}).encode())
            self._stored = json.dumps(fields)

    def erase(self) -> None:
        """Works on a full disk."""
        disk.remove(self._path)
        self.fields, self._stored = {}, "{}"


class Release:
    def __init__(self, site: Site, trees: Trees, name: str) -> None:
        self.site, self.name, self.top, self._trees = site, name, site.release(name), trees
        self.page = Page(f"{site.state}/files/{name}.release")
        # "disks" and "empty": where its app writes. "caches": what is no data there. Empty until the app was asked.
        self.places: dict[str, list[str]] = self.page.part("places")
        # The folders that it links to because the app wrote there, and where each really is.
        self.folders: dict[str, str] = self.page.part("folders")
        # The links that we repeated in it because somebody had made them on the server.
        self.links: dict[str, str] = self.page.part("links")
        # Its own files in shared directories, each as [mode, size, digest].
        self.shipped: dict[str, list[Any]] = self.page.part("shipped")
        # The digests of the committed files that its build and hooks changed; "" for one that they deleted.
        self.built: dict[str, str] = self.page.part("built")

    @cached_property
    def passed_on(self) -> Page:
        """The app's files in it that another release has too."""
        return Page(f"{self.site.state}/files/{self.name}.passed")

    @cached_property
    def source(self) -> Entries:
        """Empty for another tool's release."""
        return self._trees.source(self.name)

    @cached_property
    def sealed(self) -> set[str] | None:
        """The files that it had once it was built. None for another tool's release."""
        return self._trees.sealed(self.name)

    @property
    def sealed_at(self) -> float:
        return self._trees.sealed_at(self.name)

    @cached_property
    def begun_at(self) -> float:
        """When its source was in place and its shared paths were linked, by whichever tool."""
        links = [path for path in map(self.at, ("storage", ".env")) if os.path.islink(path)]
        return max(
            (os.lstat(path).st_mtime for path in [*links[:1], self.at("artisan")] if os.path.lexists(path)), default=0
        )

    def went_live(self, history: History) -> float:
        """For the first time."""
        return min((moment for moment, name in history.switches if name == self.name), default=self.sealed_at)

    def at(self, path: str) -> str:
        return f"{self.top}/{path}" if path else self.top

    def look(self, path: str) -> Entry | None:
        return look(self.at(path), self.source.get(path))

    def holds(self, directory: str) -> bool:
        """Whether that is a directory of its own, with no link on the way."""
        return os.path.isdir(self.at(directory)) and os.path.realpath(self.at(directory)) == self.at(directory)

    def keep_copies(self, paths: Sequence[str]) -> list[str]:
        """Copy files to `kept`, where nothing prunes them. Returns those that were not there yet."""
        fresh = []
        for path in paths:
            found, copy, count = self.look(path), f"{self.kept}/{path}", 0
            if not found or stat.S_ISDIR(found.mode):
                continue
            while (earlier := look(copy, None)) and earlier.digest != found.digest:
                count += 1
                copy = f"{self.kept}/{path}.{count}"
            if not earlier:
                os.makedirs(os.path.dirname(self.kept), 0o700, exist_ok=True)
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                shutil.copy2(self.at(path), f"{copy}.partial", follow_symlinks=False)
                os.replace(f"{copy}.partial", copy)
                fresh.append(path)
        return fresh

    @property
    def kept(self) -> str:
        return f"{self.site.state}/kept/{self.name}"


def forget_pruned(site: Site) -> None:
    names = set(site.names())
    with suppress(FileNotFoundError):
        for item in list(os.scandir(f"{site.state}/files")):
            release, _, kind = item.name.rpartition(".")
            if kind == "partial" or (kind in ("release", "passed") and release not in names):
                os.unlink(item.path)
