"""Which host `units` gives the scheduler, if any, and the text of its cron line or timer."""

from collections.abc import Mapping
from dataclasses import dataclass

from deployer.client.queues import words
from deployer.protocol.failure import Failure
from deployer.protocol.queues.units import SchedulerFacts, UnitFacts


@dataclass(frozen=True)
class Placement:
    hosts: list[str]  # Where ours is written, or stays.
    note: str = ""  # Why there is none, or what to check first.


def place(
    wanted: str, seen: Mapping[str, SchedulerFacts], candidate: str | None, has_all_hosts: bool, installs: bool
) -> Placement:
    """Never a second one: each would run every task."""
    if wanted == "none":
        return Placement([])
    if ours := [host for host, facts in seen.items() if facts.own_kind]:
        return Placement(ours)
    if theirs := [f"{one.name} on {host}" for host, facts in seen.items() for one in facts.scheduler.starters]:
        return Placement([], f"The scheduler is left to {words.some(theirs)}.")
    if running := [host for host, facts in seen.items() if facts.scheduler.is_running]:
        why = f"Something runs the scheduler on {words.some(running)}, so none is added."
        return Placement([], f"{why} If you have just removed it, try again in 90 s.")
    if not has_all_hosts:
        return Placement([], "No scheduler is added, since a host that was left out may have one.")
    if not candidate:
        return Placement([])
    # The record of runs does not rule one out: it may be new, closed to that account, or not kept at all.
    closed = [host for host, facts in seen.items() if facts.cron_runs and not facts.scheduler.sees_all_crontabs]
    if not closed or wanted != "auto":
        return Placement([candidate])
    doubt = f"{words.some(closed)} may have one in a crontab that only root can read."
    check = "sudo grep -r schedule: /etc/cron* /var/spool/cron"
    if not installs:
        return Placement([candidate], f"Before you copy the scheduler's file: {doubt} Look with: {check}")
    fix = f'If `{check}` finds none there, set `units.scheduler = "cron"`.'
    return Placement([], f"No scheduler is added, since {doubt} {fix}")


def kind_for(wanted: str, seen: SchedulerFacts, facts: UnitFacts) -> str:
    kind = seen.own_kind or ("cron" if seen.cron_runs or not facts.has_systemd else "timer")
    kind = kind if wanted == "auto" else wanted
    if not (seen.cron_runs or seen.own_kind == "cron" if kind == "cron" else facts.has_systemd):
        what = "cron is not running" if kind == "cron" else "there is no systemd"
        raise Failure(
            f"Nothing would start the scheduler: {what}.", "Start it, or set `units.scheduler` in deploy.toml."
        )
    return kind


def texts(kind: str, site: str, facts: UnitFacts) -> dict[str, str]:
    """By path."""
    current, name = f"{facts.root}/current", f"{site}-scheduler"
    command = f"{facts.php} {current}/artisan schedule:run"
    if kind == "cron":
        return {f"/etc/cron.d/{name}": f"* * * * * {facts.user} cd {current} && {command} >/dev/null 2>&1\n"}
    service = f"""\
[Unit]
Description=Start one minute of {name}

[Service]
Type=oneshot
# Each minute gets a unit of its own: a timer starts nothing while its service still runs, and a long task would
# make it skip minutes. KillMode lets tasks go on in the background.
ExecStart=systemd-run --quiet --no-block --collect --service-type=oneshot --description={name} --uid={facts.user} \\
    --property=KillMode=process --property=WorkingDirectory={current} --property=SyslogIdentifier={name} \\
    {command}
"""
    timer = f"""\
[Unit]
Description={name}

[Timer]
OnCalendar=*-*-* *:*:00
AccuracySec=1s

[Install]
WantedBy=timers.target
"""
    return {f"/etc/systemd/system/{name}.service": service, f"/etc/systemd/system/{name}.timer": timer}
