"""A deploy, as the client runs it."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from deployer.client import runs, stages
from deployer.client.source import pipeline
from deployer.client.source.supply import Supply
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import Deploy, Options, Rehearse
from deployer.protocol.reports import HostReport, Report


def deploy(
    project: Project,
    progress: Progress,
    ref: str | None,
    directory: str | None,
    options: Options,
    from_stage: str | None = None,
) -> Report:
    def commit() -> str | None:
        return stages.ref_to_deploy(project, progress, ref, directory, from_stage)

    return _send(project, progress, commit, directory, Deploy(completed(project, ref, directory, options)))


def rehearse(project: Project, progress: Progress, ref: str | None, directory: str | None, lock_wait: float) -> Report:
    """Any commit may be tried: one that is behind the live one, or not on the stage's branch."""
    options = completed(project, ref, directory, Options(lock_wait=lock_wait, allow_older=True))
    return _send(project, progress, lambda: ref, directory, Rehearse(options))


def _send(
    project: Project,
    progress: Progress,
    commit: Callable[[], str | None],
    directory: str | None,
    request: Deploy | Rehearse,
) -> Report:
    started, action = time.time(), "rehearse" if isinstance(request, Rehearse) else "deploy"
    with ExitStack() as stack:
        try:  # Before the lock is taken: a build can last minutes.
            preparing = pipeline.prepare_and_connect(project, progress, commit(), directory, request.options)
            prepared, hosts = stack.enter_context(preparing)
        except Failure as failure:
            return runs.conclude(project, progress, _stopped(project, action, failure, started))
        supply = Supply(hosts, progress, prepared.pack, project.root)
        request.options.now = time.time()
        results = runs.see_through(project, progress, hosts, request)
    report = replace(
        runs.report(action, results, progress, started),
        problems=[supply.failure.as_problem()] if supply.failure else [],
        commit=supply.source.commit if supply.source else None,
    )
    return runs.conclude(project, progress, report)


def completed(project: Project, ref: str | None, directory: str | None, options: Options) -> Options:
    """What the user gave, checked, and with what follows from it."""
    if ref and directory:
        raise Failure("--ref and --dir name two different sources.", "Give one of them.")
    if options.batch and options.maintenance:
        raise Failure("--maintenance takes every host down at once, so it cannot roll.", "Leave out --batch.")
    # A person who types --ref means that commit. A CI job passes its own, and may have been overtaken.
    is_meant = bool(ref) and not (os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS"))
    return runs.with_composer_auth(project, replace(options, allow_older=options.allow_older or is_meant))


def _stopped(project: Project, action: str, failure: Failure, started: float) -> Report:
    hosts = [HostReport(host.ssh, "aborted", seen=False) for host in project.config.hosts]
    return Report(action, "aborted", None, hosts, [failure.as_problem()], seconds=round(time.time() - started, 3))
