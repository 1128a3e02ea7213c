"""Where things are in a site, and the switch itself."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress

from ...protocol.stored import replace_file

CONFIG_CACHE = "bootstrap/cache/config.php"
VIEW_CACHE = "bootstrap/cache/views"
_DELETED = " (deleted)"


class Site:
    def __init__(self, path: str) -> None:
        self.root = os.path.realpath(os.path.expanduser(path))
        self.link = os.path.join(self.root, "current")
        self.releases = os.path.realpath(os.path.join(self.root, "releases"))
        self.shared = os.path.join(self.root, "shared")
        self.state = os.path.join(self.root, ".deployer")
        self._outside_record = os.path.join(self.state, "outside.json")
        self._outside = self._find_outside()

    def _find_outside(self) -> dict[str, str]:
        """The releases that another tool or a person keeps elsewhere, as in `current -> blue`, by their names."""
        found: dict[str, str] = {}
        with suppress(OSError, ValueError, LookupError, TypeError), open(self._outside_record) as file:
            found.update(json.load(file)["releases"])
        live = os.path.realpath(self.link)
        parent, name = os.path.split(live)
        if self.current() and parent != self.releases:
            # Its neighbours are releases only in a directory of that name. Elsewhere they may be anything.
            names = os.listdir(parent) if os.path.basename(parent) == "releases" else [name]
            found.update((each, os.path.join(parent, each)) for each in names)
        return {name: path for name, path in found.items() if os.path.isfile(f"{path}/artisan")}

    def current(self) -> str | None:
        """The name of the live release."""
        is_live = os.path.islink(self.link) and os.path.isdir(self.link)
        return os.path.basename(os.path.realpath(self.link)) if is_live else None

    def switched_at(self) -> float:
        return os.lstat(self.link).st_ctime if os.path.islink(self.link) else 0

    def release(self, name: str) -> str:
        ours = os.path.join(self.releases, name)
        return ours if os.path.isdir(ours) else self._outside.get(name, ours)

    def names(self) -> list[str]:
        inside = os.scandir(self.releases) if os.path.isdir(self.releases) else ()
        outside = [name for name, path in self._outside.items() if os.path.isdir(path)]
        return sorted({*outside, *(entry.name for entry in inside if entry.is_dir(follow_symlinks=False))})

    def release_of(self, real_path: str) -> str | None:
        """The release that holds a resolved path, such as a link in /proc."""
        if real_path.endswith(_DELETED):
            real_path = real_path[: -len(_DELETED)]
        if real_path.startswith(self.releases + "/"):
            return real_path[len(self.releases) + 1 :].split("/")[0]
        return next((name for name, path in self._outside.items() if f"{real_path}/".startswith(f"{path}/")), None)

    def route(self, path: str) -> str | None:
        """How a path, as someone wrote it, enters the site: "current", "releases/<name>", or not at all."""
        for found in re.finditer(r"/(current|releases/[^/]+)(?=/|$)", os.path.normpath(path)):
            if os.path.isabs(path) and os.path.realpath(found.string[: found.start()] or "/") == self.root:
                return found[1]
        return None

    def env_file(self) -> str | None:
        """The `.env` that the live release reads, or else the one that a new release would."""
        places = (os.path.join(directory, ".env") for directory in (self.link, self.shared, self.root))
        return next((os.path.realpath(place) for place in places if os.path.isfile(place)), None)

    def switch(self, name: str) -> None:
        if self.current() in self._outside:  # Once `current` has moved on, nothing else says where it is.
            with suppress(OSError):
                content = json.dumps({"version": 1, "releases": self._outside}).encode()
                replace_file(self._outside_record, content, 0o644)
        staged = os.path.join(self.root, ".current.next")
        with suppress(FileNotFoundError):
            os.unlink(staged)
        os.symlink(os.path.relpath(self.release(name), self.root), staged)
        os.rename(staged, self.link)


def own_views(release: str) -> dict[str, str]:
    """For commands in a release whose config is not cached yet: view:clear would empty the shared compiled views."""
    return {"VIEW_COMPILED_PATH": f"{release}/{VIEW_CACHE}"}
