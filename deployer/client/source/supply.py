"""Serving a source to the hosts. The upload's code loads late, while they connect."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from deployer.client.hosts import Host, Hosts
from deployer.output.progress import Progress
from deployer.protocol.events import Note
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import Commit

if TYPE_CHECKING:
    from deployer.client.source.files import Source


def describe(source: "Source") -> Commit:
    return Commit(source.commit, source.author, source.subject, source.committed_at)


def serve(source: "Source", host: Host, progress: Callable[[int, int], None]) -> None:
    from deployer.client.source import upload
    from deployer.protocol.link import CutOff

    with suppress(CutOff):  # The host's own result says why.
        upload.serve(source, host.session.link, progress)


class Supply:
    """Packs the source while the hosts connect, then serves each of them its upload."""

    def __init__(self, hosts: Hosts, progress: Progress, pack: Callable[[], "Source"]) -> None:
        self.source: Source | None = None
        self.failure: Failure | None = None
        self._hosts, self._progress = hosts, progress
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
        for host in self._hosts.each:
            work = partial(serve, source, host, partial(self._progress.uploaded, host.name))
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
