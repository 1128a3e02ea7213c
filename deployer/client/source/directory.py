"""Reading files from a directory on this machine."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from deployer.client.source.files import unreadable
from deployer.config.locate import cache_file
from deployer.protocol.files import manifest
from deployer.protocol.files.entries import Entries, describe, walk

# The coarsest file systems count time in steps of two seconds. A file changed since could change again unnoticed.
_SETTLED_NS = 2_100_000_000


def read(root: str, allow: Callable[[str, bool], bool], purpose: str = "") -> Entries:
    """Describe what `allow` accepts, hashing only the files that changed since the last look for this purpose."""
    cache = str(cache_file("hashes", f"{root}\0{purpose}"))
    known = (manifest.load(cache) or manifest.Manifest()).files
    settled = time.time_ns() - _SETTLED_NS
    found: Entries = {}
    learned = False

    def visit(path: str, item: os.DirEntry[str]) -> bool:
        nonlocal learned
        if not allow(path, item.is_dir(follow_symlinks=False)):
            return False
        before = known.pop(path, None)
        if entry := describe(f"{root}/{path}", item, before):
            found[path] = entry
            learned = learned or (entry is not before and 0 < entry.ctime < settled)
        return True

    try:
        walk(root, visit)
    except OSError as error:
        raise unreadable(error) from error
    if learned:
        record = manifest.Manifest()
        record.files = {path: entry for path, entry in found.items() if 0 < entry.ctime < settled}
        with suppress(OSError):  # A read-only home costs only time.
            record.save(cache)
    return found
