"""`units`: planning each worker host's files, and installing them."""

from dataclasses import asdict, dataclass, field, replace

from deployer.client.hosts import Host, HostFailure, Hosts, side_by_side
from deployer.client.queues import unit_files
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues.units import CheckUnits, InstallUnits, Plan, ReadUnitFacts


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


def prepare(project: Project, progress: Progress, install: bool) -> list[HostUnits]:
    config = project.config
    workers = [host for host in config.hosts if "worker" in host.roles]
    if not workers:
        raise Failure("No host has the role `worker`.", "Give one that role in deploy.toml.")

    def plan(host: Host) -> HostUnits:
        facts = asked[host.name].result()
        try:
            planned = unit_files.plan(config.units, config.workers.mode, facts)
        except Failure as failure:
            raise HostFailure(host.name, failure.as_problem()) from None
        if install:
            host.call(CheckUnits(planned))
        ours = [file.path for file in planned.files]
        return HostUnits(host.name, planned, [path for path in facts.slot_files if path not in ours])

    def apply(host: Host) -> HostUnits:
        found = plans[hosts.each.index(host)]
        done = host.call(InstallUnits(found.plan))
        others = [path for path in found.others if path not in done.removed]
        return replace(found, others=others, changed=done.changed, removed=done.removed)

    with Hosts(project.with_hosts(workers), progress) as hosts:
        asked = hosts.start(ReadUnitFacts())
        plans = side_by_side(plan, hosts.each)
        return side_by_side(apply, hosts.each) if install else plans
