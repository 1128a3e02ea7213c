"""Telling which committed files were changed on the server."""

from __future__ import annotations

import os
import stat
from typing import Collection, Mapping, NamedTuple

from ...protocol.files.entries import Entries, Entry, look, parents
from .ledger import Release

_DELETED, _UNREADABLE = "", "?"


class Change(NamedTuple):
    digest: str
    at: float


def changes(release: Release, linked: Collection[str] = ()) -> dict[str, Change]:
    """Reads only files that have been touched. What is behind a link is shared, and passed over unless in `linked`."""
    found = {}
    is_shared = {"": False}

    def lies_behind_link(folder: str) -> bool:
        if folder not in is_shared:
            is_link = folder not in linked and os.path.islink(release.at(folder))
            is_shared[folder] = is_link or lies_behind_link(folder.rpartition("/")[0])
        return is_shared[folder]

    for path, entry in (release.source or _touched_since_sealed(release)).items():
        if entry.is_dir or lies_behind_link(path.rpartition("/")[0]):
            continue
        try:
            now = look(release.at(path), entry)
        except PermissionError:
            found[path] = Change(_UNREADABLE, _changed_at(release, path))
            continue
        if now is not entry:
            digest = now.digest if now else _DELETED
            if digest != entry.digest and not _is_shared_file(release, path):
                found[path] = Change(digest, _changed_at(release, path))
    return found


def _touched_since_sealed(release: Release) -> Entries:
    """In place of a manifest that is lost. What these files held is not known, so each counts as changed."""
    own = (path for path in release.sealed or () if not path.startswith("vendor/"))
    return {path: Entry(stat.S_IFREG) for path in own if _changed_at(release, path) >= release.sealed_at}


def edits(release: Release, went_live: float, linked: Collection[str] = ()) -> dict[str, str]:
    """The digest of each, or "" if it was deleted. Before a release goes live, only its build and hooks touch it."""
    return {
        path: change.digest
        for path, change in changes(release, linked).items()
        if change.at >= went_live and change.digest != release.built.get(path)
    }


def lost_to(edited: Mapping[str, str], incoming: Entries) -> list[str]:
    """An edit that has been committed since is no loss."""
    arriving = {path: incoming[path].digest if path in incoming else _DELETED for path in edited}
    return sorted(path for path, digest in edited.items() if digest != arriving[path])


def _is_shared_file(release: Release, path: str) -> bool:
    place = release.at(path)
    return os.path.islink(place) and release.site.release_of(os.path.realpath(place)) is None


def _changed_at(release: Release, path: str) -> float:
    """For a file that is gone, when the nearest directory last changed."""
    if os.path.lexists(release.at(path)):
        return os.lstat(release.at(path)).st_ctime
    return os.stat(next(filter(os.path.exists, map(release.at, (*parents(path), ""))))).st_ctime
