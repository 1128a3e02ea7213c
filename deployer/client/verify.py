"""Verifying every host, and that they agree."""

import time
from dataclasses import replace

from deployer.client import runs
from deployer.client.hosts import Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Problem
from deployer.protocol.releasing import Verify
from deployer.protocol.reports import Report


def verify(project: Project, progress: Progress, wait: float = 0, watch: float = 0) -> Report:
    started = time.time()
    with Hosts(project, progress) as hosts:
        results = hosts.wait(hosts.start(Verify(wait, watch)))
    report = runs.report("verify", results, progress, started)
    live = {host.host: host.current for host in report.hosts if host.seen}
    if len(set(live.values())) > 1:
        releases = ", ".join(f"{host} has {release}" for host, release in live.items())
        disagreement = Problem(f"The hosts disagree: {releases}.", "Deploy again, or roll back to one release.")
        report = replace(report, outcome="aborted", release=None, problems=[disagreement])
    return runs.conclude(project, progress, report)
