"""Packing a project's source and serving it to the hosts. The packing code loads late, while they connect."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deployer.agent.failure import Failure
from deployer.agent.wire import Message
from deployer.client.source import vite
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.remote.conductor import Conductor

if TYPE_CHECKING:
    from deployer.client.source.select import Source


def pack(project: Project, ref: str | None, directory: str | None) -> "Source":
    from deployer.client.source import source

    build = project.config.build
    if not directory:
        return checked(
            project, source.from_git(project.root, ref or "HEAD", include=build.include, exclude=build.exclude)
        )
    packed = source.from_directory(Path(directory), exclude=build.exclude, project=project.root)
    if not packed.commit and os.environ.get("GITHUB_ACTIONS"):
        _credit_to_workflow(project, packed)
    return checked(project, packed)


def _credit_to_workflow(project: Project, packed: "Source") -> None:
    """A downloaded artifact does not say which commit it is, and a late run must still be told from a new one."""
    from deployer.client.source.select import from_git

    try:
        commit = from_git(project.root, os.environ.get("GITHUB_SHA") or "HEAD")
    except Failure as failure:
        fix = "Run actions/checkout first, so that an older commit cannot replace a newer one unnoticed."
        raise Failure("The commit that this directory was built from is not known.", fix, failure.message) from None
    packed.commit, packed.committed_at = commit.commit, commit.committed_at
    packed.author, packed.subject = commit.author, commit.subject


def checked(project: Project, source: "Source") -> "Source":
    if project.config.build.vite:
        vite.require_manifest(source)
    return source


def describe(source: "Source") -> Message:
    return {name: getattr(source, name) for name in ("commit", "author", "subject", "committed_at")}


class Supply:
    """Packs the source while the hosts connect, then serves each of them its upload."""

    def __init__(self, conductor: Conductor, progress: Progress, make: Callable[[], "Source"]) -> None:
        self.source: Source | None = None
        self.failure: Failure | None = None
        self._conductor, self._progress = conductor, progress
        threading.Thread(target=self._guarded, args=(partial(self._pack, make),), daemon=True).start()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.failure = self.failure or Failure.of(error)
            self._conductor.cancel("Stopped because the source could not be read.")

    def _pack(self, make: Callable[[], "Source"]) -> None:
        source = self.source = make()
        for note in source.notes:
            self._progress.event("", {"event": "note", "text": note})
        self._conductor.post("source", describe(source))
        for host in self._conductor.sessions:
            threading.Thread(target=self._guarded, args=(partial(self._serve, source, host),), daemon=True).start()

    def _serve(self, source: "Source", host: str) -> None:
        from deployer.agent.link import CutOff
        from deployer.client.source import upload

        with suppress(CutOff):  # The host's own result says why.
            upload.serve(source, self._conductor.sessions[host].link, partial(self._progress.uploaded, host))
