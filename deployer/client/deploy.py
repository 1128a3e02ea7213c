"""A deploy, as the client runs it."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace

from deployer.client import runs, stages
from deployer.client.source import pipeline
from deployer.client.source.supply import Supply
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import Deploy, Options
from deployer.protocol.reports import HostReport, Report


def deploy(
    project: Project,
    progress: Progress,
    ref: str | None,
    directory: str | None,
    options: Options,
    from_stage: str | None = None,
) -> Report:
    started, options = time.time(), completed(project, ref, directory, options)
    with ExitStack() as stack:
        try:  # Before the lock is taken: a build can last minutes.
            ref = stages.ref_to_deploy(project, progress, ref, directory, from_stage)
            prepared, hosts = stack.enter_context(pipeline.prepare_and_connect(project, progress, ref, directory))
        except Failure as failure:
            return runs.conclude(project, progress, _stopped(project, failure, started))
        supply = Supply(hosts, progress, prepared.pack, project.root)
        results = runs.see_through(project, progress, hosts, Deploy(replace(options, now=time.time())))
    report = replace(
        runs.report("deploy", results, progress, started),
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


def _stopped(project: Project, failure: Failure, started: float) -> Report:
    hosts = [HostReport(host.ssh, "aborted", seen=False) for host in project.config.hosts]
    return Report("deploy", "aborted", None, hosts, [failure.as_problem()], seconds=round(time.time() - started, 3))
