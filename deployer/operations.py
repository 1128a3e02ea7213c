"""Deploy, rollback and verify, as the client runs them."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from deployer.agent import commands
from deployer.agent.failure import Failure
from deployer.agent.wire import Message
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.remote.conductor import Conductor, ask_hosts
from deployer.reports import Problem, Report, fleet_outcome, host_report

if TYPE_CHECKING:
    from deployer.release.source import Source


def deploy(
    project: Project,
    progress: Progress,
    *,
    ref: str | None = None,
    directory: str | None = None,
    lock_wait: float = 0,
    batch: int = 0,
    maintenance: bool = False,
    allow_older: bool = False,
) -> Report:
    if ref and directory:
        raise Failure("--ref and --dir name two different sources.", "Give one of them.")
    if batch and maintenance:
        raise Failure("--maintenance takes every host down at once, so it cannot roll.", "Leave out --batch.")
    started = time.time()
    options = {
        "now": started,
        "lock_wait": lock_wait,
        "batch": batch,
        "maintenance": maintenance,
        "allow_older": allow_older or bool(ref),
        "composer_auth": os.environ.get("COMPOSER_AUTH", ""),
    }
    with Conductor(project, progress, "sequence:deploy", options) as conductor:
        supply = Supply(conductor, progress, partial(pack, project, ref, directory))
        results = conductor.finish(partial(run_local_hook, project, progress), careful=True)
    report = build_report("deploy", results, progress, started)
    if supply.failure:
        return replace(report, problems=[Problem(**vars(supply.failure))])
    return replace(report, commit=supply.source.commit if supply.source else None)


def rollback(
    project: Project, progress: Progress, *, to: str | None = None, yes: bool = False, lock_wait: float = 0
) -> Report:
    started = time.time()
    with Conductor(project, progress, "sequence:rollback", {"to": to, "yes": yes, "lock_wait": lock_wait}) as conductor:
        results = conductor.finish(partial(run_local_hook, project, progress), careful=True)
    return build_report("rollback", results, progress, started)


def verify(project: Project, progress: Progress, *, wait: float = 0) -> Report:
    started = time.time()
    report = build_report("verify", ask_hosts(project, progress, "observe:verify", wait=wait), progress, started)
    live = {host.host: host.current for host in report.hosts if host.seen}
    if len(set(live.values())) < 2:
        return report
    releases = ", ".join(f"{host} has {release}" for host, release in live.items())
    disagreement = Problem(f"The hosts disagree: {releases}.", "Deploy again, or roll back to one release.")
    return replace(report, outcome="aborted", release=None, problems=[disagreement])


def build_report(action: str, results: dict[str, Message], progress: Progress, started: float) -> Report:
    changes = action != "verify"
    hosts = [host_report(host, result, progress.notes.get(host, []), changes) for host, result in results.items()]
    return Report(
        action,
        fleet_outcome([host.outcome for host in hosts], changes),
        next(filter(None, (result.get("release") for result in results.values())), None),
        hosts,
        notes=progress.notes.get("", []),
        seconds=round(time.time() - started, 3),
    )


def pack(project: Project, ref: str | None, directory: str | None) -> "Source":
    from pathlib import Path

    from deployer.release import source

    build = project.config.build
    if directory:
        return source.from_directory(Path(directory), exclude=build.exclude)
    return source.from_git(project.root, ref or "HEAD", include=build.include, exclude=build.exclude)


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
        described = {name: getattr(source, name) for name in ("commit", "author", "subject", "committed_at")}
        self._conductor.post("source", described)
        for host in self._conductor.sessions:
            threading.Thread(target=self._guarded, args=(partial(self._serve, source, host),), daemon=True).start()

    def _serve(self, source: "Source", host: str) -> None:
        from deployer.agent.link import CutOff
        from deployer.release import upload

        with suppress(CutOff):  # The host's own result says why.
            upload.serve(source, self._conductor.sessions[host].link, partial(self._progress.uploaded, host))


def run_local_hook(project: Project, progress: Progress, asked: Message) -> Message:
    """Empty when it succeeded, and otherwise its failure."""
    hook, started = project.config.hooks[asked["hook"]], time.monotonic()
    result = commands.run([*commands.STRICT_SHELL, hook.run], str(project.root), asked["variables"], hook.timeout)
    progress.event("", {"event": "log", "text": result.output})
    ended = {
        "step": "hook",
        "ok": result.ok,
        "summary": f"{asked['when']}, local",
        "seconds": time.monotonic() - started,
    }
    progress.event("", {"event": "end", **ended})
    try:
        commands.require(result, f"The local hook {asked['when']} (hooks[{asked['hook']}])")
    except Failure as failure:
        return vars(failure)
    return {}
