"""`units`: planning each worker host's files, and installing them."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from deployer.client import stage_sites
from deployer.client.hosts import Host, HostFailure, Hosts, side_by_side
from deployer.client.queues import unit_files, unit_scheduler
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure, Problem
from deployer.protocol.queues.units import BecomeRoot, CheckUnits, InstallUnits, Plan, ReadScheduler, ReadUnitFacts
from deployer.transport import prompt

_TRIES = 3
_FIX = "Run it at a terminal, use a stage whose hosts log in as root, or copy the files that `invoke units` prints."


@dataclass(frozen=True)
class HostUnits:
    host: str
    plan: Plan
    others: list[str]  # Files of other origin that also run this site's workers.
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, object]:
        own = {name: value for name, value in vars(self).items() if name != "plan"}
        return {
            **own,
            "manager": self.plan.manager,
            "names": self.plan.names,
            "files": list(map(asdict, self.plan.files)),
        }


@dataclass(frozen=True)
class SiteUnits:
    hosts: list[HostUnits]
    scheduler_note: str


def prepare(project: Project, progress: Progress, install: bool) -> SiteUnits:
    config, settings = project.config, project.config.units
    roles = {"worker", *(role for daemon in settings.daemons for role in daemon.roles)}
    if not any(roles.intersection(host.roles) for host in config.hosts):
        raise Failure("No host has the role `worker`.", "Give one that role in deploy.toml.")

    def plan(host: Host) -> HostUnits:
        facts = asked[host.name].result()
        try:
            has_scheduler = host.name in placement.hosts
            kind = unit_scheduler.kind_for(settings.scheduler, seen[host.name], facts) if has_scheduler else ""
            planned = unit_files.plan(settings, config.workers.mode, facts, host.roles, kind)
        except Failure as failure:
            raise HostFailure(host.name, failure.as_problem()) from None
        if install:
            host.call(CheckUnits(planned))
        ours = [file.path for file in planned.files]
        return HostUnits(host.name, planned, [path for path in facts.slot_files if path not in ours])

    def apply(host: Host) -> HostUnits:
        found = plans[served.index(host)]
        done = host.call(InstallUnits(found.plan))
        others = [path for path in found.others if path not in done.removed]
        return replace(found, others=others, changed=done.changed, removed=done.removed)

    with Hosts(project, progress) as hosts:
        served = [host for host in hosts.each if roles.intersection(host.roles)]
        asked = {host.name: host.start(ReadUnitFacts()) for host in served}
        if install:
            _become_root(served)
        seen = hosts.call(ReadScheduler(as_root=install))  # Any host may have one.
        candidate = next((host.name for host in served if "worker" in host.roles), None)
        placement = unit_scheduler.place(
            settings.scheduler, seen, candidate, stage_sites.has_all_hosts(project), install
        )
        plans = side_by_side(plan, served)
        return SiteUnits(side_by_side(apply, served) if install else plans, placement.note)


def _become_root(hosts: Sequence[Host]) -> None:
    """One answer serves all the hosts that accept it. It goes only to sudo's standard input."""
    left, again = _refusing(hosts, None), ""
    for _ in range(_TRIES if sys.stdin and sys.stdin.isatty() else 0):
        names = ", ".join(host.name for host in left)
        typed = prompt.ask(f"{again}sudo password on {names}: ") if left else None
        if not typed:
            break
        left, again = _refusing(left, typed.decode(errors="surrogateescape")), "That was not accepted.\n"
    for host in left:
        message = "sudo did not accept the password." if again else "--install needs root, or a password for sudo."
        raise HostFailure(host.name, Problem(message, _FIX))


def _refusing(hosts: Sequence[Host], password: str | None) -> list[Host]:
    accepted = side_by_side(lambda host: host.call(BecomeRoot(password)), hosts)
    return [host for host, is_root in zip(hosts, accepted, strict=True) if not is_root]
