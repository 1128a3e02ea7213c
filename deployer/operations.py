"""Deploy, rollback, verify and env-push, as the client runs them."""

import hashlib
import json
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from deployer.agent.failure import Failure
from deployer.agent.wire import Message
from deployer.client.source import pipeline
from deployer.client.source.supply import Supply
from deployer.config.load import Project
from deployer.local import credentials
from deployer.output.progress import Progress
from deployer.remote.conductor import Conductor, ask_hosts
from deployer.reports import HostReport, Problem, Report, fleet_outcome, host_report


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
    accept_settings: bool = False,
    discard_edits: bool = False,
) -> Report:
    require_one_source(ref, directory)
    if batch and maintenance:
        raise Failure("--maintenance takes every host down at once, so it cannot roll.", "Leave out --batch.")
    started, auth = time.time(), composer_options(project)
    options = {"lock_wait": lock_wait, "batch": batch, "maintenance": maintenance, **auth}
    options |= {"accept_settings": accept_settings, "discard_edits": discard_edits}
    options["allow_older"] = may_be_older(ref, allow_older)
    with ExitStack() as stack:
        try:  # Before the lock is taken: a build can last minutes.
            prepared = stack.enter_context(pipeline.prepare(project, progress, ref, directory))
        except Failure as failure:
            return conclude(project, progress, _stopped(project, failure, started))
        operation = "extras.credentials:deploy" if auth else "sequence:deploy"
        conductor = stack.enter_context(Conductor(project, progress, operation, {**options, "now": time.time()}))
        supply = Supply(conductor, progress, prepared.pack)
        results = conductor.finish(partial(run_local_hook, project, progress), careful=True)
    report = build_report("deploy", results, progress, started)
    if supply.failure:
        report = replace(report, problems=[Problem(**vars(supply.failure))])
    return conclude(project, progress, replace(report, commit=supply.source.commit if supply.source else None))


def rollback(
    project: Project, progress: Progress, *, to: str | None = None, yes: bool = False, lock_wait: float = 0
) -> Report:
    started = time.time()
    with Conductor(project, progress, "sequence:rollback", {"to": to, "yes": yes, "lock_wait": lock_wait}) as conductor:
        results = conductor.finish(partial(run_local_hook, project, progress), careful=True)
    return conclude(project, progress, build_report("rollback", results, progress, started))


def verify(project: Project, progress: Progress, *, wait: float = 0) -> Report:
    started = time.time()
    report = build_report("verify", ask_hosts(project, progress, "observe:verify", wait=wait), progress, started)
    live = {host.host: host.current for host in report.hosts if host.seen}
    if len(set(live.values())) > 1:
        releases = ", ".join(f"{host} has {release}" for host, release in live.items())
        disagreement = Problem(f"The hosts disagree: {releases}.", "Deploy again, or roll back to one release.")
        report = replace(report, outcome="aborted", release=None, problems=[disagreement])
    return conclude(project, progress, report)


def push_env(
    project: Project,
    progress: Progress,
    text: str | None,
    found: dict[str, bytes],
    *,
    force: bool,
    file_only: bool,
    lock_wait: float,
) -> Report | dict[str, Message]:
    """A report when the file was to take effect. When it was only to be written, each host's result.

    No `text` restores the previous file. Each host's file must still be the one that was `found` there.
    """
    started = time.time()
    options: Message = {"text": text, "force": force, "file_only": file_only, "now": started, "lock_wait": lock_wait}
    checked = {host: hashlib.sha256(content).hexdigest() for host, content in found.items()}
    options |= {"checked": checked, "secrets": [], **composer_options(project)}
    with Conductor(project, progress, "extras.env:push", options) as conductor:
        results = conductor.finish(partial(run_local_hook, project, progress), careful=True)
    was_released = any("outcome" in result or result.get("lost") for result in results.values())
    if not was_released or any("written" in result for result in results.values()):
        return results
    return conclude(project, progress, build_report("env-push", results, progress, started))


def require_one_source(ref: str | None, directory: str | None) -> None:
    if ref and directory:
        raise Failure("--ref and --dir name two different sources.", "Give one of them.")


def may_be_older(ref: str | None, allowed: bool) -> bool:
    """A person who types --ref means that commit. A CI job passes its own, and may have been overtaken."""
    return allowed or (bool(ref) and not (os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS")))


def composer_options(project: Project) -> Message:
    auth = credentials.composer_auth(project.root)
    return {"composer_auth": json.dumps(auth), "secrets": list(credentials.secrets_of(auth))} if auth else {}


def build_report(action: str, results: dict[str, Message], progress: Progress, started: float) -> Report:
    changes = action != "verify"
    hosts = [host_report(host, result, progress.notes.get(host, []), changes) for host, result in results.items()]
    return Report(
        action,
        fleet_outcome([host.outcome for host in hosts], changes),
        next(filter(None, (result.get("release") for result in results.values())), None),
        hosts,
        notes=list(progress.notes.get("", [])),
        seconds=round(time.time() - started, 3),
    )


def _stopped(project: Project, failure: Failure, started: float) -> Report:
    hosts = [HostReport(host.ssh, "aborted", seen=False) for host in project.config.hosts]
    return Report("deploy", "aborted", None, hosts, [Problem(**vars(failure))], seconds=round(time.time() - started, 3))


def conclude(project: Project, progress: Progress, report: Report) -> Report:
    """Tell those who asked to be told. Nothing here changes the outcome."""
    if project.config.hooks and report.action != "verify" and report.outcome not in ("deployed", "unproven"):
        from deployer.local import hooks

        hooks.after_failure(project, progress, report)
    if project.config.notify:
        from deployer import notifications

        notifications.send(project, progress, report)
    return replace(report, notes=list(progress.notes.get("", [])))


def run_local_hook(project: Project, progress: Progress, asked: Message) -> Message:
    from deployer.local import hooks

    return hooks.answer(project, progress, asked)
