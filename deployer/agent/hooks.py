"""The user's own commands around the steps."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Sequence

from ..protocol import programs
from ..protocol.failure import Failure
from ..protocol.releasing import RunLocalHook
from . import commands
from .site.paths import own_views

if TYPE_CHECKING:
    from deployer.config.models import Hook

    from .run import Run

_AROUND_THE_SWITCH = ("switch", "health", "restart", "verify")


def moments(run: Run) -> set[str]:
    """When they run on a server or, as an upload of assets may, on the client."""
    return {f"before {hook.before}" if hook.before else f"after {hook.after}" for hook in run.config.hooks}


def run(deploy: Run, moment: str, step: str) -> None:
    if step == "switch" and deploy.is_going_back and any(hook.before == step for hook in deploy.config.hooks):
        if moment == "before" and _may_workers_be_crashing(deploy):
            deploy.has_put_off_hooks = True
            return
        if deploy.has_put_off_hooks:
            _run_all(deploy, "before", step)
    _run_all(deploy, moment, step)


def _may_workers_be_crashing(deploy: Run) -> bool:
    """Then `current` must move at once. Their manager soon gives up, and we may have no right to start them."""
    slots = [slot for observation in deploy.observations[-1:] for slot in observation.slots if slot.wanted]
    if not slots or "restart" in deploy.context.steps_begun:
        return bool(slots)
    on_old_code = {worker.pool for worker in deploy.context.census.look().workers if worker.release != deploy.release}
    return any(slot.name not in on_old_code for slot in slots)


def _run_all(deploy: Run, moment: str, step: str) -> None:
    for number, hook in enumerate(deploy.config.hooks):
        # The client runs the local failure hooks itself, once every host has ended.
        if getattr(hook, moment) == step and not (hook.local and hook.on):
            # Nothing may stop the way back, or undo a release that is proven.
            is_optional = deploy.is_going_back or deploy.action == "rollback" or step in ("failure", "prune")
            occasion = _occasion(deploy, number)
            with deploy.tolerating("run a hook", is_optional):
                if hook.local:
                    _run_local(deploy, number, moment, step, occasion)
                else:
                    _run_here(deploy, hook, number, moment, step, occasion)


def _variables(deploy: Run, step: str) -> dict[str, str]:
    action, release, previous = deploy.action, deploy.release, deploy.previous
    if deploy.is_going_back and step != "failure":
        action, release, previous = "rollback", deploy.fallback, deploy.release
    return {
        "DEPLOY_ACTION": action,
        "DEPLOY_RELEASE": release or "",
        "DEPLOY_PREVIOUS": previous or "",
        "DEPLOY_PATH": deploy.site.root,
        "DEPLOY_ERROR": deploy.context.redact(deploy.problems[0].message) if deploy.problems else "",
    }


def _taking(deploy: Run, step: str, roles: Sequence[str] = ("web", "worker")) -> list[str]:
    """The hosts that come to this step. Waiting for any other would never end."""
    hosts = [host for host in deploy.config.hosts if set(host.roles) & set(roles)]
    names = [host.ssh for host in hosts if step != "health" or "web" in host.roles]
    return [name for name in names if name in deploy.wave] if step == "migrate" and deploy.has_switched else names


def _meet(deploy: Run, name: str, hosts: Sequence[str], step: str) -> None:
    is_by_wave = step in _AROUND_THE_SWITCH and not deploy.is_going_back
    deploy.fleet.meet(name, among=[host for host in hosts if host in deploy.wave or not is_by_wave])


def _occasion(deploy: Run, number: int) -> str:
    """What all hosts call this turn of the hook. The way back is counted apart: they turn at different steps."""
    hook = f"hook {number} {deploy.is_going_back}"
    deploy.hook_turns[hook] += 1
    return f"{hook} {deploy.hook_turns[hook]}"


def _run_here(deploy: Run, hook: Hook, number: int, moment: str, step: str, occasion: str) -> None:
    hosts = _taking(deploy, step, hook.roles)
    if deploy.fleet.me in (hosts[:1] if hook.once else hosts):
        variables = {**_variables(deploy, step), "DEPLOY_HOST": deploy.fleet.me, "PHP": deploy.context.php}
        release = variables["DEPLOY_RELEASE"] if step != "failure" else ""
        places = [deploy.site.release(release)] if release else []
        directory = next(filter(os.path.isdir, [*places, deploy.site.link, deploy.site.root]))
        if directory in places and not (deploy.has_switched or deploy.is_rollback):
            variables.update(own_views(directory))
        with deploy.context.step("hook") as shown:
            shown.summary = f"{moment} {step}"
            result = commands.run([*programs.STRICT_SHELL, hook.run], directory, variables, hook.timeout)
            programs.require_in_time(result, f"The hook {moment} {step} (hooks[{number}])", hook.timeout)
            if directory in places:
                from .release.after_hooks import restore_prologue

                restore_prologue(deploy, release)
    if (moment, step) == ("before", "migrate"):  # One host migrates, and another may be taking the backup.
        _meet(deploy, occasion, _taking(deploy, step), step)


def _run_local(deploy: Run, number: int, moment: str, step: str, occasion: str) -> None:
    """The client runs it once, and gives each host that asks the same answer."""
    hosts = _taking(deploy, step)
    if moment == "after":
        if step in _AROUND_THE_SWITCH and hosts[-1] not in deploy.wave and not deploy.is_going_back:
            return  # A rolling deploy is past this step only when its last wave is.
        _meet(deploy, f"{occasion} is due", hosts, step)
    when = f"{moment} {step}"
    answer = deploy.fleet.ask_client(occasion, RunLocalHook(number, when, _variables(deploy, step)))
    if answer is None:
        deploy.context.note(f"The local hook {when} did not run: the client is gone.")
    elif answer.problem:
        raise Failure(answer.problem.message, answer.problem.fix, answer.problem.detail)
