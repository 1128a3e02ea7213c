"""Serving a source to the hosts. The upload's code loads late, while they connect."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from deployer.agent.failure import Failure
from deployer.agent.wire import Message
from deployer.output.progress import Progress
from deployer.remote.conductor import Conductor

if TYPE_CHECKING:
    from .files import Source


def describe(source: "Source") -> Message:
    return {name: getattr(source, name) for name in ("commit", "author", "subject", "committed_at")}


def serve(conductor: Conductor, source: "Source", host: str, progress: Callable[[int, int], None]) -> None:
    from deployer.agent.link import CutOff

    from . import upload

    with suppress(CutOff):  # The host's own result says why.
        upload.serve(source, conductor.sessions[host].link, progress)


class Supply:
    """Packs the source while the hosts connect, then serves each of them its upload."""

    def __init__(self, conductor: Conductor, progress: Progress, pack: Callable[[], "Source"]) -> None:
        self.source: Source | None = None
        self.failure: Failure | None = None
        self._conductor, self._progress = conductor, progress
        threading.Thread(target=self._guarded, args=(partial(self._pack, pack),), daemon=True).start()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.failure = self.failure or Failure.of(error)
            self._conductor.cancel("Stopped because the source could not be read.")

    def _pack(self, pack: Callable[[], "Source"]) -> None:
        source = self.source = pack()
        for note in source.notes:
            self._progress.event("", {"event": "note", "text": note})
        self._conductor.post("source", describe(source))
        for host in self._conductor.sessions:
            work = partial(serve, self._conductor, source, host, partial(self._progress.uploaded, host))
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()
