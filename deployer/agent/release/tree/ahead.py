"""Unpacking the packages of a first release while the client builds its assets. None of their code runs."""

from __future__ import annotations

import os
from typing import Callable, Mapping

from ....protocol.failure import Failure
from ....protocol.files.entries import Entries, scan
from ....protocol.programs import log
from ...background import Background
from . import disk, plugins
from .package import Project
from .program import INSTALL, Composer


class Ahead:
    """`root` is an empty directory. `documents` are the texts of composer.json and its lock, by name."""

    def __init__(self, root: str, documents: Mapping[str, str], composer: Composer) -> None:
        self._root, self._documents, self._composer = root, documents, composer
        self._identity = Background(self._unpack)

    def _unpack(self) -> list[object]:
        for name, text in self._documents.items():
            with open(f"{self._root}/{name}", "wb") as file:
                file.write(os.fsencode(text))
        identity = self._composer.identity()
        self._composer.run(*INSTALL, "--no-autoloader", "--no-plugins", "--no-scripts")
        return identity

    def hand_over(self, root: str, composer: Composer, project: Project) -> Callable[[], Entries]:
        """Give a release the vendor/, if its own install would have unpacked the same.

        Returns what waits for the files' hashes, which are taken while Composer writes the autoloader.
        """
        try:
            is_same = self._identity.result() == composer.identity()
            for name, text in self._documents.items():
                with open(f"{root}/{name}", "rb") as file:
                    is_same = is_same and file.read() == os.fsencode(text)
            if is_same and not plugins.reach(self._root, project.plugins).changes_packages:
                for path in ["bin", *(local.name for local in project.local)]:  # They may hold links.
                    disk.remove(f"{self._root}/vendor/{path}")
                os.rename(f"{self._root}/vendor", f"{root}/vendor")
                since = os.stat(f"{root}/vendor").st_ctime_ns
                return Background(lambda: _settled_files(root, since)).result
        except (OSError, Failure) as error:  # If that is the app's fault, the release's own install says so.
            log.debug("No packages were unpacked ahead: %s", error)
        return dict

    def wait(self) -> None:
        self._identity.wait()


def _settled_files(root: str, since: int) -> Entries:
    """Any newer file could change again and keep its ctime."""
    try:
        return {path: entry for path, entry in scan(root, "vendor", {}).items() if entry.ctime < since}
    except OSError:  # Composer has just removed something.
        return {}
