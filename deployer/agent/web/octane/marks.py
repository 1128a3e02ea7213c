"""Which release an Octane server's workers have loaded. A reload leaves `octane:start` itself where it started.

php/prologue.php has each worker lock its release's public/, and `octane:start` its own release if it hands its workers
the path through `current`. Any account can read those locks in /proc/locks.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from ...processes import procfs
from ...processes.procfs import Process, Table
from ...site.paths import Site

if TYPE_CHECKING:
    from ...processes.census import Worker


def _holders(site: Site, folder: str) -> list[tuple[int, str]]:
    """Pids, each with a release in which it has locked that folder."""
    inodes = {}
    for name in site.names():
        with suppress(OSError):
            inodes[os.stat(f"{site.release(name)}/{folder}").st_ino] = name
    # Not by device: on Btrfs and overlays, this file and stat() give different ones.
    with open("/proc/locks") as locks:
        held = re.findall(r"(?m)^\d+: FLOCK +ADVISORY +READ +(\d+) \w+:\w+:(\d+) ", locks.read())
    return [(int(pid), inodes[int(inode)]) for pid, inode in held if int(inode) in inodes]


def reloads_from(site: Site, starter: Process) -> str | None:
    """The release that `octane:start` began in, if its new workers load the live one."""
    return next((release for pid, release in _holders(site, ".") if pid == starter.pid), None)


def loaded(site: Site, starter: Process, table: Table) -> list[tuple[Process, str | None]]:
    """The workers of a server that follows `current`, with their releases. None is some earlier one."""
    family = {process.pid: process for process in procfs.descendants(starter, table)}
    found: list[tuple[Process, str | None]] = [
        (table[pid], release) for pid, release in _holders(site, "public") if pid in family
    ]
    marked, parents = {process.pid for process, _ in found}, {table[pid].parent for pid in family}
    # One that has yet to boot, or whose release has no such lines, has what was live when it was born.
    for process in (table[pid] for pid in family.keys() - parents - marked):
        if not (procfs.has_ended(process) or any(each.pid in marked for each in procfs.ancestors(process, table))):
            found.append((process, site.current() if process.started >= site.switched_at() else None))
    return found


def as_served(site: Site, worker: Worker, table: Table) -> Worker:
    """It is on the live release only when all its workers are."""
    releases = (
        {release for _, release in loaded(site, worker.process, table)} if reloads_from(site, worker.process) else ()
    )
    return worker._replace(release=max(releases, key=lambda name: name != site.current())) if releases else worker
