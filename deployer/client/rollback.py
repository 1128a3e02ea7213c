"""A rollback, as the client runs it."""

import time

from deployer.client import runs
from deployer.client.hosts import Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.releasing import Options, Rollback
from deployer.protocol.reports import Report


def rollback(project: Project, progress: Progress, options: Options) -> Report:
    started = time.time()
    with Hosts(project, progress) as hosts:
        results = runs.see_through(project, progress, hosts, Rollback(options))
    return runs.conclude(project, progress, runs.report("rollback", results, progress, started))
