"""For `units`: what the files must say on this host, and putting them in place."""

from __future__ import annotations

import glob
import os
import pwd
import shutil
from dataclasses import replace
from fnmatch import fnmatch

from ....protocol.cuts import read_text
from ....protocol.failure import Failure
from ....protocol.queues.snapshot import Store
from ....protocol.queues.units import (
    BecomeRoot,
    CheckUnits,
    Installed,
    InstallUnits,
    ReadScheduler,
    ReadUnitFacts,
    SchedulerFacts,
    UnitFacts,
    mark_of,
)
from ...context import Context
from ...php.queues import stores
from ...processes import privileges, supervisor, supervisor_config
from ...queues import scheduler, starters
from ...queues.root import Root
from ...site import accounts
from . import answers_redacted

_SUPERVISOR_FILES = ("/etc/supervisor/supervisord.conf", "/etc/supervisord.conf")
_UNITS = "/etc/systemd/system"
_PROGRAMS = ("supervisorctl", "systemctl", "journalctl", "kill", "readlink")
# A stop waits for the running job.
_APPLY_SECONDS = 3600
_root = Root()


@answers_redacted(ReadUnitFacts)
def facts(context: Context, _: ReadUnitFacts) -> UnitFacts:
    app, observation = context.app(context.live()), context.census.look()
    owner_uid = os.stat(context.site.root).st_uid
    owner, me = (privileges.user_name(uid) for uid in (owner_uid, os.geteuid()))
    # Jobs read what requests stored, and Laravel keeps private files to their owner.
    web = accounts.detect_web(context, observation, os.geteuid() or owner_uid) if "web" in context.host.roles else None
    user = context.config.units.user or context.config.web_user or privileges.user_name(web or owner_uid)
    try:
        pwd.getpwnam(user)
    except KeyError:
        raise Failure(f"There is no account named {user}.", "Check `units.user` in deploy.toml.") from None
    main = next(filter(os.path.isfile, _SUPERVISOR_FILES), "")
    sections = supervisor_config.read_config(main)[0] if main else {}
    included = [
        os.path.join(os.path.dirname(main), one) for one in sections.get("include", {}).get("files", "").split()
    ]
    return UnitFacts(
        root=context.site.root,
        user=user,
        account=owner if me == "root" else me,
        # `php` is a link that an upgrade moves to another version.
        php=_versioned(shutil.which(context.php) or context.php),
        programs={name: shutil.which(name) or f"/usr/bin/{name}" for name in _PROGRAMS},
        in_use=sorted({slot.manager.name.lower() for slot in observation.slots}),
        slot_files=sorted({slot.config_file for slot in observation.slots if slot.wanted}),
        has_systemd=os.path.isdir("/run/systemd/system"),
        supervisor_runs=any(map(supervisor.is_supervisord, observation.table.values())),
        supervisor_pattern=next((pattern for pattern in included if os.path.basename(pattern).count("*") == 1), ""),
        supervisor_logs=os.path.dirname(sections.get("supervisord", {}).get("logfile", "/var/log/supervisor/")),
        default=app.facts.queue,
        connections={
            name: Store(one.driver or "null", retry_after=one.retry_after) for name, one in app.facts.queues.items()
        },
        horizon_timeout=stores.horizon_timeout(app),
    )


def _versioned(php: str) -> str:
    real = os.path.realpath(php)
    return real if os.path.basename(real).startswith("php") else php


@answers_redacted(BecomeRoot)
def become_root(context: Context, request: BecomeRoot) -> bool:
    context.secrets += filter(None, [request.password])
    return _root.reach(request.password)


@answers_redacted(ReadScheduler)
def read_scheduler(context: Context, request: ReadScheduler) -> SchedulerFacts:
    observation, mark = context.census.look(), mark_of(context.site.root)
    closed = starters.closed_files(_root) if request.as_root else None
    found = starters.find(context.site, observation, closed)
    own = [one.kind for one in found if one.kind != "schedule:work" and mark in read_text(one.name).splitlines()]
    seen = replace(
        scheduler.recorded(context), starters=found, sees_all_crontabs=closed is not None or not os.geteuid()
    )
    return SchedulerFacts(seen, next(iter(own), ""), starters.cron_runs(observation))


@answers_redacted(CheckUnits)
def check(_: Context, request: CheckUnits) -> None:
    """Refuse before any host is changed."""
    for file in request.plan.files:
        before = _root.read(file.path)
        if before and request.plan.mark not in before.splitlines():
            fix = "Move it away, or set another `units.name` in deploy.toml."
            raise Failure(f"{file.path} exists, and `invoke units` did not write it for this site.", fix)
        if file.kind == "sudoers":
            _root.run("visudo", "-cf", "-", stdin=file.content)


@answers_redacted(InstallUnits)
def install(context: Context, request: InstallUnits) -> Installed:
    """Write the files, remove those that an earlier run wrote and this one does not, and apply them."""
    files, manager, names = request.plan.files, request.plan.manager, request.plan.names
    pattern = facts(context, ReadUnitFacts()).supervisor_pattern
    places = [
        path
        for one in (f"{_UNITS}/*.service", f"{_UNITS}/*.timer", "/etc/cron.d/*", pattern)
        for path in glob.glob(one)
    ]
    timers = [os.path.basename(file.path) for file in files if file.path.endswith(".timer")]
    earlier = [path for path in places if request.plan.mark in read_text(path).splitlines()]
    programs = {
        section[8:]
        for path in earlier
        if fnmatch(path, pattern)
        for section in supervisor_config.read_config(path)[0]
        if section[:8] == "program:"
    }
    enabled = [os.path.basename(link) for link in glob.glob(f"{_UNITS}/*.wants/*") if os.path.realpath(link) in earlier]
    retired = [unit for unit in enabled if unit not in [*names, *timers]]
    if retired:
        _root.run("systemctl", "disable", "--now", *retired, timeout=_APPLY_SECONDS)
    changed = [file.path for file in files if _root.read(file.path) != file.content]
    for file in (file for file in files if file.path in changed):
        # Neither sudo nor a manager reads a name that ends so.
        script = 'cat >"$1.next~" && chmod "$2" "$1.next~" && mv "$1.next~" "$1"'
        _root.run("sh", "-c", script, "sh", file.path, "440" if file.kind == "sudoers" else "644", stdin=file.content)
    removed = [path for path in earlier if all(path != file.path for file in files)]
    if removed:
        _root.run("rm", "--", *removed)
    if manager == "supervisor" and names:
        _start_supervisor()
        programs.update(name.partition(":")[0] for name in names)
    if programs:  # Named, so that another site's pending changes stay pending.
        _root.run("supervisorctl", "update", *sorted(programs), timeout=_APPLY_SECONDS)
    if any(path.startswith(_UNITS) for path in [*changed, *removed]) or (manager == "systemd" and names):
        _root.run("systemctl", "daemon-reload")
    if timers:
        _root.run("systemctl", "enable", "--now", *timers)
    if manager == "systemd" and names:
        outdated = [
            unit for unit in enabled if unit in names and f"{_UNITS}/{unit.partition('@')[0]}@.service" in changed
        ]
        if outdated:
            _root.run("systemctl", "try-restart", *outdated, timeout=_APPLY_SECONDS)
        _root.run("systemctl", "enable", "--now", *names)
    return Installed(changed, removed)


def _start_supervisor() -> None:
    if not _root.attempt("supervisorctl", "pid").ok:
        unit = "supervisor" if os.path.isdir("/etc/supervisor") else "supervisord"
        _root.run("systemctl", "enable", "--now", unit)
        _root.run("sh", "-c", "until supervisorctl pid; do sleep 0.1; done", timeout=30)
