"""Serving a source to the hosts. The upload's code loads late, while they connect."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deployer.client.hosts import Host, Hosts
from deployer.output.progress import Progress
from deployer.protocol.ancestry import FindRemoved
from deployer.protocol.events import Note
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import Commit

if TYPE_CHECKING:
    from deployer.client.source.files import Source


def describe(source: "Source") -> Commit:
    return Commit(source.commit, source.author, source.subject, source.committed_at)


def tell_ancestry(hosts: Hosts, source: "Source", root: Path) -> None:
    from deployer.client.source.ancestry import Ancestry

    ancestry = Ancestry(source.commit, [str(root), source.directory])
    hosts.post("ancestors", ancestry.ancestors)
    hosts.answer_with(FindRemoved, ancestry.removed)


def serve(source: "Source", host: Host, progress: Callable[[int, int], None]) -> None:
    from deployer.client.source import upload
    from deployer.protocol.link import CutOff

    with suppress(CutOff):  # The host's own result says why.
        upload.serve(source, host.session.link, progress)


class Supply:
    """Packs the source while the hosts connect, then serves each of them its upload."""

    def __init__(self, hosts: Hosts, progress: Progress, pack: Callable[[], "Source"], root: Path) -> None:
        self.source: Source | None = None
        self.failure: Failure | None = None
        self._hosts, self._progress, self._root = hosts, progress, root
        threading.Thread(target=self._guarded, args=(partial(self._pack, pack),), daemon=True).start()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.failure = self.failure or Failure.of(error)
            self._hosts.cancel("Stopped because the source could not be read.")

    def _pack(self, pack: Callable[[], "Source"]) -> None:
        source = self.source = pack()
        for note in source.notes:
            self._progress.event("", Note(note))
        self._hosts.post("source", describe(source))
        tell_ancestry(self._hosts, source, self._root)
        for host in self._hosts.each:
            work = partial(serve, source, host, partial(self._progress.uploaded, host.name))
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
