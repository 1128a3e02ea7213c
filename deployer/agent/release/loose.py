"""The app's files that lie among committed ones, and so go from release to release one by one.

Each release notes which of them it has passed on, as they were then. That tells a later write from a later deletion.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import NamedTuple, Sequence

from ..site import moving
from ..site.presence import is_gone
from .ledger import Release

_SMALL_BYTES = 1 << 20  # Another account's file cannot be linked, and so is copied again by each deploy.


class Passed(NamedTuple):
    inode: int
    size: int
    modified: int
    is_linked: bool  # Both releases have the one file, so a write into it needs no passing on.

    def describes(self, status: os.stat_result) -> bool:
        is_unwritten = (self.size, self.modified) == (status.st_size, status.st_mtime_ns)
        return self.inode == status.st_ino and (self.is_linked or is_unwritten)

    def matches_twin(self, status: os.stat_result) -> bool:
        is_the_link = self.is_linked and self.inode == status.st_ino
        return is_the_link or (self.size, self.modified) == (status.st_size, status.st_mtime_ns)


def is_passed_on(release: Release, path: str) -> bool:
    noted, status = release.passed_on.part("files").get(path), _status(release, path)
    return bool(noted and status and Passed(*noted).describes(status))


def hand_over(live: Release, target: Release, files: Sequence[str]) -> None:
    """Make a release that is about to go live hold the live one's files, and none that the app has since deleted."""
    stale = {path for path in target.passed_on.part("files") if is_passed_on(target, path)}
    _forget_where_they_went(live, files)
    for path in stale:
        if is_gone(live.at(path)):
            os.unlink(target.at(path))
            del target.passed_on.part("files")[path]
    for path in files:
        # One that we may neither link nor read is moved after the switch.
        with suppress(FileNotFoundError, PermissionError, NotADirectoryError, FileExistsError):
            if _pass(live, target, path, may_replace=path in stale):
                _note(target, live, path, os.lstat(target.at(path)))
    target.passed_on.save()
    live.passed_on.save()


def _forget_where_they_went(live: Release, files: Sequence[str]) -> None:
    """Should the hand-over be cut short, they are still known as the app's, and none counts as safe elsewhere."""
    live.passed_on.fields["files"] = dict.fromkeys(files, Passed(0, -1, 0, False))
    try:
        live.passed_on.save()
    except OSError:
        live.passed_on.erase()


def collect(old: Release, live: Release, files: Sequence[str], is_recent: bool) -> None:
    """Repeat in the live release what the app has done in an old one since that passed its files on.

    Deletions count only if the old one `is_recent`.
    """
    noted = old.passed_on.part("files")
    try:
        for path in files:
            if is_passed_on(old, path):
                if is_recent:
                    _restore_owner(old, live, path)
                continue
            theirs = _status(live, path)
            is_untouched = bool(theirs and path in noted and Passed(*noted[path]).matches_twin(theirs))
            with suppress(FileNotFoundError, PermissionError, NotADirectoryError, FileExistsError):
                try:
                    _pass(old, live, path, may_replace=is_untouched)
                except PermissionError:
                    os.rename(old.at(path), live.at(path))
                    noted.pop(path, None)
        for path in [path for path in noted if is_gone(old.at(path))]:
            theirs, passed = _status(live, path), Passed(*noted.pop(path))
            if is_recent and theirs and passed.matches_twin(theirs):
                with suppress(PermissionError):
                    os.unlink(live.at(path))
    finally:
        old.passed_on.save()


def _restore_owner(old: Release, live: Release, path: str) -> None:
    """Swap our copy for the app's own file: Laravel sets a file's mode when it writes it, which only the owner may."""
    ours, theirs = _status(live, path), _status(old, path)
    if ours and theirs and ours.st_uid == os.geteuid() != theirs.st_uid and ours.st_size <= _SMALL_BYTES:
        with suppress(OSError):
            if Passed(*old.passed_on.part("files")[path]).matches_twin(ours):
                moving.exchange(old.at(path), live.at(path))
                _note(old, live, path, ours)


def _pass(giver: Release, taker: Release, path: str, may_replace: bool) -> bool:
    """Returns whether the taker now has the giver's file as the app's. Another file in its place is left alone."""
    file, place = giver.at(path), taker.at(path)
    status = os.lstat(file)  # Before it is copied: a write during the copy then shows later.
    is_free = may_replace or not os.path.lexists(place)
    if not stat.S_ISREG(status.st_mode) or not (is_free or moving.is_same(file, place)):
        return False
    theirs = _status(taker, path)
    if is_free and not (theirs and os.path.samestat(status, theirs)):
        moving.make_like(os.path.dirname(place), os.path.dirname(file))
        moving.twin(file, place)
    _note(giver, taker, path, status)
    return path not in (taker.sealed or ())


def _note(release: Release, other: Release, path: str, status: os.stat_result) -> None:
    theirs = _status(other, path)
    release.passed_on.part("files")[path] = [*moving.version(status), bool(theirs and os.path.samestat(status, theirs))]


def _status(release: Release, path: str) -> os.stat_result | None:
    try:
        return os.lstat(release.at(path))
    except OSError:
        return None
