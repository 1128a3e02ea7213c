"""What each process on the host runs, as far as that may be the site's code."""

from __future__ import annotations

import os
from typing import Iterable

from ..site.paths import Site
from . import kinds, procfs
from .kinds import Invocation
from .procfs import Process, Table
from .slots import Launch


class CommandLines:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._read: dict[tuple[int, int], tuple[tuple[str, ...], Invocation | None]] = {}
        self._followed: set[tuple[int, int]] = set()

    def read(self, table: Table) -> list[tuple[int, int]]:
        """Returns the processes that are new, or have become another program."""
        before, self._read, changed = self._read, {}, []
        for process in table.values():
            argv, invocation = before.get(process.key, ((), None))
            if argv != process.argv:
                parsed = kinds.parse_process(process.argv)
                is_retitled = not parsed and process.argv[0] and process.key in self._followed
                if not is_retitled:
                    is_ours = parsed and (parsed.kind.is_known or self._may_be_in_site(process, parsed.script))
                    invocation = parsed if is_ours else None
                    changed.append(process.key)
            self._read[process.key] = process.argv, invocation
        return changed

    def of(self, process: Process) -> Invocation | None:
        return self._read[process.key][1]

    def follow(self, processes: Iterable[Process]) -> None:
        """These stay what they are when they take a new title."""
        self._followed = {process.key for process in processes}

    def _may_be_in_site(self, process: Process, script: str) -> bool:
        if os.path.isabs(script):
            return not is_outside(self._site, script, None)
        targets = procfs.links(process.pid)
        if targets is None:
            return True
        paths = [*targets, *(os.path.join(cwd, script) for cwd in targets[:1])]
        return any(self._site.release_of(path) or self._site.route(path) for path in paths)


def is_outside(site: Site, script: str, launch: Launch | None) -> bool:
    """Whether what anyone can read already puts a process in another site."""
    if os.path.isabs(script):
        return not site.route(script) and not site.release_of(os.path.realpath(script))
    return bool(launch and launch.is_elsewhere)
