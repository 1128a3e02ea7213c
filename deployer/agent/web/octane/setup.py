"""Whether a server's set-up lets Octane move with no failed request, and what to change where it does not."""

from __future__ import annotations

import glob
import os
import re
from typing import TYPE_CHECKING, Sequence

from ....protocol.cuts import read_text
from ....protocol.failure import Failure
from ... import commands
from ...needs import web_config
from ...processes import privileges
from ...processes.census import Observation
from ...processes.procfs import Process
from ...site.history import History
from ...site.paths import CONFIG_CACHE, Site
from ...site.state import State
from . import instances, marks, nginx
from .instances import FRANKENPHP, ROADRUNNER, Instance

if TYPE_CHECKING:
    from ...context import Context

# Each new worker reads these settings for itself. The server reads the others once.
_WORKERS_SETTINGS = {"listeners", "warm", "flush", "garbage", "watch", "https"}
_SERVERS_CODE = ("bin/*", "src/Stream.php", "src/Swoole/Handlers/On[MS]*Start.php", "src/Swoole/SwooleExtension.php")


def can_reload(site: Site, instance: Instance, count: int) -> bool:
    if not (instance.worker and marks.reloads_from(site, instance.worker.process)):
        return False
    if instance.kind == ROADRUNNER:  # octane:reload knows of one instance only.
        return count == 1
    return privileges.may_signal(instance.worker.process)


def what_needs_a_restart(started_in: str, target: str) -> str:
    """What a reload would leave as it is in the first of these directories, though the second has changed it."""

    def settings(release: str) -> dict[str, str]:
        found = instances.settings(release).items()
        return {key: value.replace(release, "") for key, value in found if key not in _WORKERS_SETTINGS}

    def code(release: str) -> list[str]:
        package = f"{glob.escape(release)}/vendor/laravel/octane"
        return [read_text(path) for part in _SERVERS_CODE for path in sorted(glob.glob(f"{package}/{part}"))]

    changed = sorted({key for key, _ in settings(started_in).items() ^ settings(target).items()})
    if changed:
        return f"`octane.{changed[0]}` has changed"
    if read_text(f"{started_in}/.rr.yaml") != read_text(f"{target}/.rr.yaml"):
        return ".rr.yaml has changed"
    return "Octane's own server code has changed" if code(started_in) != code(target) else ""


def stale_settings(context: Context, starter: Process, target: str) -> str:
    """A rollback caches the config again if `.env` has changed, but the workers' OPcache may have the earlier one."""
    switches = History(State(context.site.state)).switches[:-1]
    config = f"{context.site.release(target)}/{CONFIG_CACHE}"
    cached_at = os.path.getmtime(config) if os.path.exists(config) else 0
    if not (starter.started < cached_at and any(name == target and moment < cached_at for moment, name in switches)):
        return ""
    uses_opcache = commands.run([context.php, "-r", "exit((int) ini_get('opcache.enable_cli'));"]).code
    is_cached = uses_opcache or "enable_cli" in instances.settings(context.site.release(target)).get("swoole", "")
    return "its OPcache may have that release's earlier settings" if is_cached else ""


def why_not_in_turn(site: Site, instance: Instance, found: Sequence[Instance]) -> str:
    if len(found) == 1:
        return "it is the only instance"
    if nginx.upstream(web_config.nginx_text(), instance.port).is_alone:
        return f"nginx has no other server for the requests to port {instance.port}"
    named = re.findall(r'"masterProcessId": *(\d+)', instances.state_file(site))
    if any(each.server and str(each.server.pid) in named for each in found):
        return "the instances share one state file, so that stopping one stops another"
    return ""


def gap(site: Site, observation: Observation) -> Failure | None:
    """For a set-up that allows neither a reload nor restarts in turn."""
    found = instances.find(site, observation)
    for instance in found:
        is_stuck = instance.server and not can_reload(site, instance, len(found))
        why = why_not_in_turn(site, instance, found) if is_stuck else ""
        if why:
            message = (
                f"Requests fail while {instance.name} restarts: a reload would not load the new release, and {why}."
            )
            return Failure(message, _change(site, instance))
    return None


def _change(site: Site, instance: Instance) -> str:
    in_turn = "two instances, each with its own port and `octane.state_file`, in one nginx upstream with max_fails=0."
    worker, slot = instance.worker, instance.slot
    if instance.kind == FRANKENPHP:
        return f"Run {in_turn}"
    if worker and marks.reloads_from(site, worker.process) and instance.kind != ROADRUNNER:
        me = privileges.user_name(os.geteuid())
        return f"Allow the reload in sudoers: {me} ALL=({worker.user}) NOPASSWD: /usr/bin/kill"
    where = f"its environment in {slot.config_file}" if slot else "its environment"
    return (
        f"Add APP_BASE_PATH={site.link} to {where}, and restart it once on a release whose config we have cached. "
        f"Or run {in_turn}"
    )
