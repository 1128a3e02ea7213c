"""Keeping the hashed assets of recent releases reachable, for pages that are still open in a browser."""

from __future__ import annotations

import os
import shutil
from typing import Sequence

from ..release.tree.store import Trees
from ..site.paths import Site

RELEASES = 3
MOST_BYTES = 200 << 20


def carry(site: Site, trees: Trees, sources: Sequence[str], target: str, directories: Sequence[str]) -> None:
    """Copy each source's own assets, not those that it carries itself, so that old ones drop out."""
    room = MOST_BYTES
    for source in [name for name in sources if name != target][:RELEASES]:
        for directory in directories:
            origin, home = (os.path.join(site.release(name), directory) for name in (source, target))
            if not os.path.isdir(origin) or site.release_of(os.path.realpath(home)) != target:
                continue
            owned = trees.owns(source, directory)
            for path in owned or _built(site.release(source), directory, is_ours=owned is not None):
                old, new = (os.path.join(site.release(name), path) for name in (source, target))
                if os.path.isfile(old) and not os.path.islink(old) and not os.path.lexists(new):
                    room -= os.path.getsize(old)
                    if room < 0:
                        return
                    os.makedirs(os.path.dirname(new), exist_ok=True)
                    shutil.copy2(old, f"{new}.part")
                    os.rename(f"{new}.part", new)


def _built(release: str, directory: str, is_ours: bool) -> list[str]:
    """Assets that were built on the server, the newest first. Those that we carried in are older than its links."""
    since = os.lstat(f"{release}/.env").st_mtime if is_ours else 0
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(f"{release}/{directory}") for name in names]
    ages = sorted(((os.lstat(path).st_mtime, path) for path in paths), reverse=True)
    return [os.path.relpath(path, release) for made, path in ages if made >= since]
