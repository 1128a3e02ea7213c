"""Hooks with `local = true`."""

import os

from deployer.client.shell import Shell
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.output.reports import problems_of
from deployer.protocol.events import Note
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import HookResult, RunLocalHook
from deployer.protocol.reports import Report


def answer(project: Project, progress: Progress, asked: RunLocalHook) -> HookResult:
    try:
        hook, env = project.config.hooks[asked.number], {**asked.variables, "DEPLOY_STAGE": project.stage or ""}
        summary, what = f"{asked.when}, local", f"The local hook {asked.when} (hooks[{asked.number}])"
        Shell(project, progress, project.root, os.environ | env).run(hook.run, hook.timeout, "hook", summary, what)
    except Exception as error:  # The hosts wait for an answer, whatever went wrong.
        return HookResult(Failure.of(error).as_problem())
    return HookResult()


def after_failure(project: Project, progress: Progress, report: Report) -> None:
    variables = {
        "DEPLOY_ACTION": report.action,
        "DEPLOY_RELEASE": report.release or "",
        "DEPLOY_PATH": project.config.path,
        "DEPLOY_OUTCOME": report.outcome,
        "DEPLOY_ERROR": next((problem.message for _, problem in problems_of(report)), ""),
    }
    try:
        for number, hook in enumerate(project.config.hooks):
            if hook.local and hook.on:
                failure = answer(project, progress, RunLocalHook(number, "on failure", variables)).problem
                if failure:
                    progress.event("", Note(f"Could not run a hook: {failure.message}"))
    except KeyboardInterrupt:  # The run is over, and its report and exit code are still owed.
        progress.event("", Note("Interrupted: the local hooks on failure did not all run."))
