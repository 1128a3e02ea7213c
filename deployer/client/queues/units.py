"""`units`: planning each worker host's files, and installing them."""

from dataclasses import asdict, dataclass, field, replace

from deployer.client.queues import unit_files
from deployer.client.queues.line import HostFailure, Line, open_lines, side_by_side
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues import Message


@dataclass(frozen=True)
class HostUnits:
    host: str
    plan: unit_files.Plan
    others: list[str]  # Files of other origin that also run this site's workers.
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def as_dict(self) -> Message:
        fields = asdict(self)
        planned = fields.pop("plan")
        return {**fields, **{name: planned[name] for name in ("manager", "names", "files")}}


def prepare(project: Project, progress: Progress, install: bool) -> list[HostUnits]:
    config = project.config
    hosts = [host for host in config.hosts if "worker" in host.roles]
    if not hosts:
        raise Failure("No host has the role `worker`.", "Give one that role in deploy.toml.")

    def plan(line: Line) -> HostUnits:
        facts = line.answer()
        try:
            planned = unit_files.plan(config.units, config.workers.mode, facts)
        except Failure as failure:
            raise HostFailure(line.host, failure.message, failure.fix, failure.detail) from None
        if install:
            line.call("units:check", files=list(map(asdict, planned.files)), mark=planned.mark)
        ours = [file.path for file in planned.files]
        return HostUnits(line.host, planned, [path for path in facts["slot_files"] if path not in ours])

    def apply(line: Line) -> HostUnits:
        found = plans[lines.index(line)]
        done = line.call("units:install", **asdict(found.plan))
        return replace(found, others=[path for path in found.others if path not in done["removed"]], **done)

    with open_lines(project.with_hosts(hosts), progress, "units:facts") as lines:
        plans = side_by_side(plan, lines)
        return side_by_side(apply, lines) if install else plans
