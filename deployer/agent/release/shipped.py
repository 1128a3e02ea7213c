"""A release's own files in directories that all releases share, such as those committed under storage/.

Each version is stored by its digest, so that the shared copy can be made to fit whichever release is live.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Callable, Collection, Iterable, NamedTuple

from ...protocol.files.entries import Entry, content, look
from ...protocol.files.manifest import replacing
from ..site import moving
from ..site.paths import Site
from .ledger import Page, Release
from .places import is_under
from .tree import disk

# Laravel's own working files. One that was committed by mistake, such as `down`, must not reach a server.
_NEVER_SHIPPED = ("storage/framework", "storage/logs")


class Placed(NamedTuple):
    digest: str
    added_by: str  # The release that made the file. Empty if it was there before, and so is not ours to remove.


class Shipping:
    def __init__(self, site: Site) -> None:
        self._store = f"{site.state}/files/shipped"
        self._page = Page(f"{site.state}/files/placed.json")
        self._placed = self._page.part("files")

    def placed(self, path: str) -> Placed:
        """What we last put there."""
        return Placed(*self._placed.get(path, ("", "")))

    def take(self, release: Release, paths: Iterable[str]) -> list[str]:
        """Store files as the release's own, before their directory gives way to a link."""
        taken = []
        for path in paths:
            entry = None if is_under(path, _NEVER_SHIPPED) else release.look(path)
            if entry and stat.S_ISREG(entry.mode):
                self._store_file(release.at(path), entry)
                release.shipped[path] = list(entry[:3])
                taken.append(path)
        release.page.save()
        return taken

    def claim(self, release: Release, paths: Collection[str]) -> None:
        """The same for files that are, or are about to be, in the shared directory: they go when their release does."""
        for path in paths:
            self._placed.pop(path, None)
        for path in self.take(release, paths):
            self._placed[path] = [release.shipped[path][2], release.name]
        self._page.save()

    def deliver(
        self, release: Release, previous: Release | None, was_committed: Callable[[str, str], bool]
    ) -> list[str]:
        """Add and update the release's files. Returns those that it left as they are: the app's, or out of reach."""
        left = []
        try:
            for path, fields in sorted(release.shipped.items()):
                # In a folder of the app's, a file that is missing was deleted by it.
                is_missing = not os.path.lexists(release.at(path)) and not is_under(path, release.folders)
                if self.placed(path).digest != fields[2] or is_missing:
                    try:
                        is_there = self._deliver(release, previous, path, Entry(*fields), was_committed)
                    except (PermissionError, NotADirectoryError, FileExistsError):
                        is_there = False
                    left += [] if is_there else [path]
        finally:
            self._page.save()
            if previous:
                previous.page.save()
        return left

    def _deliver(
        self,
        release: Release,
        previous: Release | None,
        path: str,
        wanted: Entry,
        was_committed: Callable[[str, str], bool],
    ) -> bool:
        place, placed = release.at(path), self.placed(path)
        found = look(place, None)
        if found and found.digest != wanted.digest:
            if not stat.S_ISREG(found.mode) or not (found.digest == placed.digest or was_committed(path, found.digest)):
                return False
            if previous and not placed.digest and path not in previous.shipped:  # It is older than these records.
                self._store_file(place, found)
                previous.shipped[path] = list(found[:3])
                previous.page.save()
        if not found or found.digest != wanted.digest:
            os.makedirs(os.path.dirname(place), exist_ok=True)
            staged = moving.beside(place)
            try:
                stored = content(f"{self._store}/{wanted.digest}", wanted.mode)
                disk.create(staged, wanted.mode, wanted.size, stored)
                if found:
                    moving.open_like(staged, place)
                os.replace(staged, place)
            finally:
                disk.remove(staged)
        self._placed[path] = [wanted.digest, placed.added_by if found else release.name]
        return True

    def withdraw(self, live: Release, later: Collection[str]) -> list[str]:
        """Remove the files that we added and the live release lacks. Returns those that we may not remove.

        Under storage/, only a release that was left behind takes its files along: a key that is taken out of git stays.
        """
        stuck = []
        for path in [path for path in self._placed if path not in live.shipped]:
            placed = self.placed(path)
            if placed.added_by in later or (placed.added_by and is_under(path, live.folders)):
                try:
                    found = None if live.holds(os.path.dirname(path)) else look(live.at(path), None)
                    if found and found.digest == placed.digest:
                        os.unlink(live.at(path))
                except PermissionError:
                    stuck.append(path)
                del self._placed[path]
        self._page.save()
        return stuck

    def forget_unused(self, releases: Iterable[Release]) -> None:
        with suppress(FileNotFoundError):
            stored = set(os.listdir(self._store))
            for digest in stored - {fields[2] for release in releases for fields in release.shipped.values()}:
                os.unlink(f"{self._store}/{digest}")

    def _store_file(self, file: str, entry: Entry) -> None:
        if not os.path.exists(f"{self._store}/{entry.digest}"):
            os.makedirs(os.path.dirname(self._store), exist_ok=True)
            os.makedirs(self._store, 0o700, exist_ok=True)
            with replacing(f"{self._store}/{entry.digest}") as copy:
                copy.writelines(content(file, entry.mode))
