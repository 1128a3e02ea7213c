"""The user's own commands around the steps."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import commands
from .failure import Failure

if TYPE_CHECKING:
    from deployer.config.models import Hook

    from .run import Run


def run(deploy: Run, moment: str, name: str) -> None:
    for number, hook in enumerate(deploy.config.hooks):
        if getattr(hook, moment) == name:
            # Nothing may stop the way back.
            with deploy.tolerating("run a hook", deploy.is_going_back or moment == "on"):
                (_run_local if hook.local else _run_here)(deploy, hook, number, f"{moment} {name}")


def _variables(deploy: Run) -> dict[str, str]:
    return {
        "DEPLOY_ACTION": "rollback" if deploy.is_going_back else deploy.action,
        "DEPLOY_RELEASE": (deploy.fallback if deploy.is_going_back else deploy.release) or "",
        "DEPLOY_PREVIOUS": deploy.previous or "",
        "DEPLOY_PATH": deploy.site.root,
    }


def _run_here(deploy: Run, hook: Hook, number: int, when: str) -> None:
    hosts = [host.ssh for host in deploy.config.hosts if set(host.roles) & set(hook.roles)]
    if deploy.fleet.me not in (hosts[:1] if hook.once else hosts):
        return
    variables = {**_variables(deploy), "DEPLOY_HOST": deploy.fleet.me, "PHP": deploy.context.php}
    release = variables["DEPLOY_RELEASE"]
    places = [deploy.site.release(release)] if release else []
    directory = next(filter(os.path.isdir, [*places, deploy.site.link, deploy.site.root]))
    with deploy.context.step("hook") as step:
        step.summary = when
        result = commands.run([*commands.STRICT_SHELL, hook.run], directory, variables, hook.timeout)
        commands.require(result, f"The hook {when} (hooks[{number}])")


def _run_local(deploy: Run, hook: Hook, number: int, when: str) -> None:
    """The client runs it once, when the first host asks, and gives each the same answer."""
    name = f"hook {number} {deploy.is_going_back and hook.on is None} {deploy.has_switched and 'migrate' in when}"
    if hook.on is None:
        deploy.meet(name)
    answer = deploy.fleet.ask_client(name, {"hook": number, "when": when, "variables": _variables(deploy)})
    if answer is None:
        deploy.context.note(f"The local hook {when} did not run: the client is gone.")
    elif answer:
        raise Failure(**answer)
