"""What Octane installs into an app, and git ignores."""

from __future__ import annotations

import os
import shutil
from typing import Container

from ...site.paths import Site

_CARRIED = ("rr", ".rr.yaml", "frankenphp")
# None holds data of the app's. `octane:start` makes the worker script anew.
INSTALLED = (*_CARRIED, "public/frankenphp-worker.php")


def carry(site: Site, target: str, in_git: Container[str]) -> None:
    """From the live release, or else the newest that has them. Without its binary, Octane would download one."""
    releases = [site.link, *map(site.release, reversed(site.names()))]
    for name in _CARRIED:
        wanted = f"{site.release(target)}/{name}"
        source = next(filter(os.path.isfile, (f"{release}/{name}" for release in releases)), None)
        if source and name not in in_git and not os.path.lexists(wanted):
            try:
                os.link(os.path.realpath(source), wanted)
            except OSError:  # Another account's.
                shutil.copy(source, wanted)
