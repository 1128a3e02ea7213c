"""Where an app writes inside its release, and which of the files there are its data."""

from __future__ import annotations

import os
import re
import time
from bisect import bisect
from collections import Counter
from contextlib import suppress
from itertools import filterfalse
from typing import Iterable, NamedTuple, Sequence

from ...protocol.cuts import read_text
from ...protocol.files.entries import Entries, parents, walk
from ..site.moving import OURS
from ..site.paths import Site
from .ledger import Release

# Roots that hold the app's code too, and so can never be shared whole.
_WIDE = ("", "public")
# From either on, a folder is shared rather than carried file by file on each deploy.
MANY_FILES, MANY_BYTES = 1000, 20 << 20
_PLACEHOLDERS = (".gitignore", ".gitkeep", ".keep")
_PHP = (".php", ".phtml", ".phar", ".phps", ".pht", *(f".php{version}" for version in range(10)))
_PACKAGE_MARKS = ("composer.json", "module.json")
_NOT_DATA = re.compile(
    r"(bootstrap|vendor|storage|\.env[^/]*|BAD_RELEASE|REVISION|frankenphp|rr|\.rr\.yaml)(/.*)?"
    r"|(.*/)?(node_modules|\.git|\.?caches?|" + re.escape(OURS) + r"[^/]*)(/.*)?"
    r"|.*\.sqlite3?(-wal|-shm|-journal)?",  # A database has its own way out of a release.
    re.DOTALL,
)
# Unless the app has a disk there.
_BUILD_OUTPUT = re.compile(r"public/(build|dist|vendor|hot|storage|mix-manifest\.json)(/.*)?", re.DOTALL)
_COMPILED_ASSET = re.compile(r"public/(css|js)/.*", re.DOTALL)


def is_php(path: str) -> bool:
    return path.lower().endswith(_PHP)


def is_under(path: str, directories: Iterable[str]) -> bool:
    return any(not top or path == top or path.startswith(f"{top}/") for top in directories)


def inside(site: Site, top: str, paths: Iterable[str]) -> list[str]:
    """Those of an app's paths that lie in its release, from the top of that."""
    found = set()
    for path in (os.path.normpath(os.path.join(top, each)) for each in paths):
        if site.route(path) == "current":
            found.add(f"{path}/".rpartition("/current/")[2].rstrip("/"))
        elif is_under(path, [top]):
            found.add(path[len(top) + 1 :])
    return sorted(path for path in found if not _NOT_DATA.fullmatch(path))


def kept_empty(release: Release) -> list[str]:
    """The folders that are in git only so that they exist: their .gitignore takes all, or they have nothing else."""
    sizes = Counter(path.rpartition("/")[0] for path in release.source)
    marks = [path.rpartition("/")[::2] for path in release.source if path.endswith(_PLACEHOLDERS)]
    found = set()
    for folder, name in marks:
        if folder in (*_WIDE, "database") or name not in _PLACEHOLDERS or _NOT_DATA.fullmatch(folder):
            continue
        is_bare = sizes[folder] == sum(f"{folder}/{other}" in release.source for other in (*_PLACEHOLDERS, ".htaccess"))
        if is_bare or {"*", "/*", "**", "/**", "*.*"} & set(read_text(release.at(f"{folder}/{name}")).split()):
            found.add(folder)
    return sorted(found)


def code_in(source: Entries) -> set[str]:
    """The folders that have committed PHP. An index.php alone is there to stop listings."""
    return {*_WIDE, *_folders_of(path for path in source if is_php(path) and not path.endswith("/index.php"))}


def _folders_of(paths: Iterable[str]) -> set[str]:
    nearest = {path.rpartition("/")[0] for path in paths}
    return {*nearest, *(folder for path in nearest for folder in parents(path))}


class Found(NamedTuple):
    data: list[str]
    closed: list[str]  # Directories that we may not read.
    own: list[str]  # What came with the release.
    code: list[str]  # PHP files that appeared later, and the rest of an installed package.


class Places:
    """Those of two releases together: the app's files are its own even if the other release has no such disk."""

    def __init__(self, one: Release, other: Release) -> None:
        def both(kind: str) -> set[str]:
            return {*one.places.get(kind, ()), *other.places.get(kind, ())}

        self.disks, self._caches = both("disks"), both("caches")
        self.roots = {root for root in self.disks | both("empty") if self._may_be_data(root)}
        self.narrow = self.roots - set(_WIDE)
        self._pair = one, other

    def search(self, release: Release, hooks_until: float = 0) -> Found:
        """Sort the files in these places. One that is no newer than `hooks_until` is the work of a hook."""
        found = Found([], [], [], [])
        files: list[str] = []

        def may_enter(path: str) -> bool:
            is_open = os.access(release.at(path), os.R_OK | os.X_OK)
            found.closed.extend([] if is_open else [path])
            return is_open

        def visit(path: str, item: os.DirEntry[str]) -> bool:
            if path in self.roots or not self._may_be_data(path):  # Each root has its own turn.
                return False
            if item.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    (found.own if self.came_with(release, path, hooks_until) else files).append(path)
            return item.is_dir(follow_symlinks=False) and may_enter(path)

        for root in self.roots:
            if release.holds(root) and may_enter(root):
                walk(release.top, visit, root)
        found.code.extend(code_among(files))
        found.data.extend(sorted(set(files) - set(found.code)))
        return found

    def folders_to_share(self, live: Release, found: Found) -> list[str]:
        """The topmost folders that are the app's own. Links go no deeper than needed: a disk's listing refuses them."""
        counts = Counter(folder for path in (*found.data, *found.closed) for folder in parents(path))
        if not (found.data or found.closed):
            return []
        with_code = {folder for release in self._pair for folder in code_in(release.source)}
        # Elsewhere, written PHP is likely to be loaded: the new release must not see it even for a moment.
        harmless = {"public", *(self.disks & self.narrow)}
        with_code.update(folder for path in found.code if not is_under(path, harmless) for folder in parents(path))
        committed = (path for release in self._pair for path, entry in release.source.items() if not entry.is_dir)
        mixed = _folders_of(path for path in committed if "/." not in path)
        chosen: list[str] = []
        for folder in sorted({*counts, *found.closed} - with_code):
            is_whole = folder in self.narrow or (os.path.dirname(folder) in _WIDE and folder not in mixed)
            if not is_under(folder, self.roots) or is_under(folder, chosen):
                continue
            is_many = folder in found.closed or counts[folder] >= MANY_FILES
            if is_whole or is_many or _bytes_in(live, folder, found.data) >= MANY_BYTES:
                chosen.append(folder)
        return chosen

    def _may_be_data(self, path: str) -> bool:
        if _BUILD_OUTPUT.fullmatch(path) and not is_under(path, self.disks - set(_WIDE)):
            return False
        return not _NOT_DATA.fullmatch(path) and not is_under(path, self._caches)

    def came_with(self, release: Release, path: str, hooks_until: float = 0) -> bool:
        """Whether a file is from the release's source or its build."""
        if path in release.source:
            return True
        if release.sealed is None:  # Another tool made it. We have only the other release's source, and the times.
            if is_under(path, self.narrow) and not any(path in each.source for each in self._pair):
                return False
            return bool(_COMPILED_ASSET.fullmatch(path)) or os.lstat(release.at(path)).st_mtime <= release.begun_at
        if path in release.sealed:  # An older file is an upload that a hook copied in.
            return not is_under(path, self.narrow) or os.lstat(release.at(path)).st_mtime >= release.begun_at
        is_suspect = bool(hooks_until) and path not in release.passed_on.part("files")
        return is_suspect and os.lstat(release.at(path)).st_ctime < hooks_until


def _bytes_in(release: Release, folder: str, files: Sequence[str]) -> int:
    """`files` are sorted, and "0" follows "/"."""
    size = 0
    for path in files[bisect(files, f"{folder}/") : bisect(files, f"{folder}0")]:
        with suppress(OSError):
            size += os.lstat(release.at(path)).st_size
    return size


def to_write_in(release: Release) -> list[str]:
    """The folders that are plainly there for the app to write in, with those that the source has below them."""
    ignoring = [folder for folder in release.places["empty"] if f"{folder}/.gitignore" in release.source]
    roots = {*release.places["disks"], *filterfalse(_BUILD_OUTPUT.fullmatch, ignoring)} - set(_WIDE)
    roots -= code_in(release.source) if roots else set()
    below = [path for path, entry in release.source.items() if entry.is_dir and roots and is_under(path, roots)]
    return sorted({*roots, *below})


def code_among(files: Sequence[str]) -> list[str]:
    """Half a package would stop the app from booting, so the rest of one counts as code too."""
    php = list(filter(is_php, files))
    with_php = _folders_of(php) - set(_WIDE)
    packages = with_php & {os.path.dirname(path) for path in files if path.endswith(_PACKAGE_MARKS)}
    return sorted({*php, *(path for path in files if packages and not packages.isdisjoint(parents(path)))})


def code_in_shared(release: Release, folders: Iterable[str], seconds: float) -> list[str]:
    """The PHP that the app wrote into shared folders. Gives up after `seconds`, so that their size costs no more."""
    files, waiting, deadline = [], list(folders), time.monotonic() + seconds
    since = release.sealed_at  # The last search was just after that.
    while waiting and time.monotonic() < deadline:
        folder, changed = waiting.pop(), []
        with suppress(OSError), os.scandir(release.at(folder)) as items:
            for item in items:
                if time.monotonic() > deadline:
                    break
                if not item.is_dir(follow_symlinks=False):
                    files.append(f"{folder}/{item.name}")
                    continue
                status = item.stat()
                if status.st_ctime >= since or status.st_nlink != 2:  # With two links, it has no subdirectory.
                    changed.append((status.st_ctime, f"{folder}/{item.name}"))
        waiting += [path for _, path in sorted(changed)]  # The newest first.
    return [path for path in code_among(files) if path not in release.shipped]
