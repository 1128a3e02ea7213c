"""Set-ups in which the web tier cannot follow a switch without harm."""

from collections.abc import Iterator

from deployer.client.queues.findings import Finding
from deployer.protocol.queues.snapshot import Host


def cannot_follow(host: Host) -> Iterator[Finding]:
    if gap := host.evidence.octane_gap:
        yield Finding("octane-drops-requests", "warning", host.name, gap.message, gap.fix)
    for obstacle in host.evidence.preload_obstacles:
        yield Finding("preload-stuck", "error", host.name, obstacle.message, obstacle.fix)
