"""What a deploy, a rollback, a verify and an env-push have in common: from the hosts' answers to one report."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from deployer.client import credentials
from deployer.client.hosts import HostFailure, Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.calls import Request
from deployer.protocol.releasing import HookResult, Options, RunLocalHook, RunResult
from deployer.protocol.reports import HostReport, Report, fleet_outcome

T = TypeVar("T")
_CHANGE_NOTHING = ("verify", "rehearse")


def with_composer_auth(project: Project, options: Options) -> Options:
    auth = credentials.composer_auth(project.root)
    return (
        replace(options, composer_auth=json.dumps(auth), secrets=list(credentials.secrets_of(auth)))
        if auth
        else options
    )


def see_through(project: Project, progress: Progress, hosts: Hosts, request: Request[T]) -> dict[str, T | HostFailure]:
    """Run the local hooks meanwhile, and wait for the real outcome even when interrupted."""

    def run_hook(asked: RunLocalHook) -> HookResult:
        from deployer.client import hooks

        return hooks.answer(project, progress, asked)

    hosts.answer_with(RunLocalHook, run_hook)
    return hosts.wait(hosts.start(request), careful=True)


def report(action: str, results: Mapping[str, RunResult | HostFailure], progress: Progress, started: float) -> Report:
    hosts = [
        replace(host_report(host, result), notes=list(progress.notes.get(host, []))) for host, result in results.items()
    ]
    releases = [result.release for result in results.values() if isinstance(result, RunResult)]
    outcome = fleet_outcome([host.outcome for host in hosts], changes=action not in (*_CHANGE_NOTHING, "restart"))
    return Report(action, outcome, next(filter(None, releases), None), hosts, seconds=round(time.time() - started, 3))


def host_report(host: str, result: RunResult | HostFailure) -> HostReport:
    if isinstance(result, RunResult):
        return result.report
    return HostReport(
        host, "needs_attention" if result.may_have_switched else "aborted", problems=[result.problem], seen=False
    )


def conclude(project: Project, progress: Progress, report: Report) -> Report:
    """Tell those who asked to be told. Nothing here changes the outcome."""
    report = replace(report, notes=list(progress.notes.get("", [])))
    has_failed = report.action not in _CHANGE_NOTHING and report.outcome not in ("deployed", "unproven")
    if project.config.hooks and has_failed:
        from deployer.client import hooks

        hooks.after_failure(project, progress, report)
    if project.config.notify:
        from deployer.output import notifications

        notifications.send(project, progress, report)
    return replace(report, notes=list(progress.notes.get("", [])))
