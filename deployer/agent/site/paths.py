"""Where things are in a site, and the switch itself."""

from __future__ import annotations

import os
import re
from contextlib import suppress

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
        # Another tool may keep its releases elsewhere.
        self._inherited = os.path.dirname(os.path.realpath(self.link)) if self.current() else self.releases

    def current(self) -> str | None:
        """The name of the live release."""
        is_live = os.path.islink(self.link) and os.path.isdir(self.link)
        return os.path.basename(os.path.realpath(self.link)) if is_live else None

    def switched_at(self) -> float:
        return os.lstat(self.link).st_ctime if os.path.islink(self.link) else 0

    def release(self, name: str) -> str:
        ours, inherited = os.path.join(self.releases, name), os.path.join(self._inherited, name)
        return inherited if os.path.isdir(inherited) and not os.path.isdir(ours) else ours

    def names(self) -> list[str]:
        if not os.path.isdir(self.releases):
            return []
        return sorted(entry.name for entry in os.scandir(self.releases) if entry.is_dir(follow_symlinks=False))

    def release_of(self, real_path: str) -> str | None:
        """The release that holds a resolved path, such as a link in /proc."""
        if real_path.endswith(_DELETED):
            real_path = real_path[: -len(_DELETED)]
        for directory in (self.releases, self._inherited):
            if real_path.startswith(directory + "/"):
                return real_path[len(directory) + 1 :].split("/")[0]
        return None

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
        staged = os.path.join(self.root, ".current.next")
        with suppress(FileNotFoundError):
            os.unlink(staged)
        os.symlink(os.path.relpath(self.release(name), self.root), staged)
        os.rename(staged, self.link)


def own_views(release: str) -> dict[str, str]:
    """For commands in a release whose config is not cached yet: view:clear would empty the shared compiled views."""
    return {"VIEW_COMPILED_PATH": f"{release}/{VIEW_CACHE}"}
