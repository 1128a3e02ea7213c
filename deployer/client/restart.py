"""A restart of the workers, as the client runs it."""

import time

from deployer.client import runs
from deployer.client.hosts import Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.reports import Report
from deployer.protocol.restart import Restart


def restart(project: Project, progress: Progress, request: Restart) -> Report:
    started = time.time()
    with Hosts(project, progress) as hosts:
        results = hosts.wait(hosts.start(request), careful=True)
    return runs.report("restart", results, progress, started)
