"""What Composer's plugins may read and write, as far as their code and their effects show it."""

from __future__ import annotations

import fnmatch
import hashlib
import json
import os
import re
import time
from contextlib import suppress
from typing import Collection, Iterator, NamedTuple, Sequence

from ....protocol.files.entries import Entries, describe, is_within, read, walk
from . import disk
from .package import AFTER_INSTALL, BEFORE_DUMP

_STRING = re.compile(r"""['"]([\w./*@+-]{2,200})['"]""")
_COMPOSERS_OWN = {f"vendor/composer/{name}" for name in ("installed.json", "installed.php", "InstalledVersions.php")}


class Reach(NamedTuple):
    code: str  # A hash, since the lock does not pin a plugin that lies in the app.
    final_events: list[str]  # Those that end an install, and can be sent again.
    changes_packages: bool  # It acts as they are installed, so some of them cannot be installed without the rest.
    needs_install: bool  # It changes Composer's plans in memory, or puts packages outside vendor/.
    strings: set[str]  # Any of which may name a file that it reads.


def reach(root: str, names: Sequence[str]) -> Reach:
    sources = [_code(os.path.realpath(f"{root}/vendor/{name}")) for name in names]
    code = "\n".join(sources)
    words = code.lower().replace("_", "-")  # ScriptEvents::POST_INSTALL_CMD is 'post-install-cmd'.
    is_elsewhere = not all("PluginInterface" in source for source in sources)
    installs = "addInstaller" in code
    on_packages = re.search(r"(pre|post)-(package-install|file-download|operations-exec)", words)
    return Reach(
        code=hashlib.sha1(code.encode()).hexdigest(),
        final_events=[event for event in AFTER_INSTALL if event in words],
        changes_packages=bool(is_elsewhere or installs or on_packages),
        needs_install=is_elsewhere or installs or BEFORE_DUMP in words or "PluginEvents::INIT" in code,
        strings=set(_STRING.findall(code)),
    )


def _code(directory: str) -> str:
    found = []

    def visit(path: str, item: os.DirEntry[str]) -> bool:
        if path.endswith(".php") and item.is_file(follow_symlinks=False):
            found.append(read(f"{directory}/{path}").decode(errors="replace"))
        return path not in ("tests", "vendor", ".git")

    with suppress(FileNotFoundError):
        walk(directory, visit)
    return "\n".join(sorted(found))


def named_files(root: str, plugins: Reach, extra: object, files: Entries) -> list[tuple[str, int, str]]:
    """The app's files that the plugins' code or `extra` names, with those that such a JSON file names in turn."""
    names = {*plugins.strings, *_strings(extra), "*.patch", "*.diff"}
    found: dict[str, tuple[str, int, str]] = {}
    while names:
        wanted = {os.path.normpath(name).strip("/") for name in names}
        globs = [fnmatch.translate(name) for name in wanted if "*" in name and name.strip("*/.")]
        pattern, names = re.compile("|".join(globs) or "$."), set()
        for path, entry in files.items():
            if path in found or not (is_within(path, wanted) or pattern.match(path)):
                continue
            found[path] = (path, entry.mode, entry.digest)
            with suppress(OSError, ValueError):
                if os.path.islink(f"{root}/{path}"):  # As .env is.
                    data = read(os.path.realpath(f"{root}/{path}"))
                    found[path] = (path, entry.mode, hashlib.sha1(data).hexdigest())
                elif path.endswith(".json") and os.path.basename(path) != "composer.json":
                    names.update(_strings(json.loads(read(f"{root}/{path}"))))
    # A change to these two has its own rule.
    return sorted(facts for path, facts in found.items() if path not in ("composer.json", "composer.lock"))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item)


def own_output(vendor: Entries, packages: Collection[str]) -> list[str]:
    """What plugins may have left in vendor/: all that belongs to no package."""
    homes = {f"vendor/{name}" for name in packages}
    shells = {"vendor", "vendor/composer", *map(os.path.dirname, homes)}
    kept = homes | shells | _COMPOSERS_OWN
    return [path for path in vendor if path not in kept and path.rpartition("/")[0] in shells]


class Outside:
    """What is written to a release outside vendor/, from now on."""

    def __init__(self, root: str, known: Entries, is_watched: bool) -> None:
        self._root, self._is_watched, self._since = root, is_watched, time.time() - 2
        self.before = self._scan(known)

    def written(self) -> str:
        changes = sorted((path, entry.mode, entry.digest) for path, entry in self._changes().items())
        return hashlib.sha1(json.dumps(changes).encode()).hexdigest() if changes else ""

    def undo(self) -> None:
        for path in sorted(self._changes().keys() - self.before.keys(), reverse=True):
            disk.remove(f"{self._root}/{path}")

    def objection(self, vendor: Entries) -> str:
        """Why a vendor/ with these new files is of no use to another release."""
        now = self._scan(self.before)
        if edited := [path for path, entry in self.before.items() if not entry.same(now.get(path))]:
            return f"changes {min(edited)}"
        for path, entry in vendor.items():
            file = f"{self._root}/{path}"
            # What was merely unpacked keeps the time that it has in its archive.
            is_written = entry.ctime > self._since * 1e9 and os.lstat(file).st_mtime > self._since
            if is_written and re.search(self._own_path(), read(file, entry.mode)):
                return f"writes the release's path into {path}"
        return ""

    def _own_path(self) -> bytes:
        """As PHP or JSON spells it."""
        return rb"\\?/".join(re.escape(os.fsencode(part)) for part in self._root.split("/")[-2:])

    def _changes(self) -> Entries:
        return {path: entry for path, entry in self._scan(self.before).items() if not entry.same(self.before.get(path))}

    def _scan(self, known: Entries) -> Entries:
        found: Entries = {}

        def visit(path: str, item: os.DirEntry[str]) -> bool:
            if path != "vendor" and (entry := describe(f"{self._root}/{path}", item, known.get(path))):
                found[path] = entry
            return path in found

        if self._is_watched:
            walk(self._root, visit)
        return found
