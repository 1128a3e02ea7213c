"""The queue tasks on the client. Modules are loaded late, while the hosts work."""

from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployer.client.queues.findings import Diagnosis
    from deployer.client.queues.overview import Status
    from deployer.config.load import Project
    from deployer.output.progress import Progress
    from deployer.protocol.queues.snapshot import Snapshot


def snapshot(project: "Project", progress: "Progress", deep: bool) -> "Snapshot":
    from deployer.client.hosts import Hosts
    from deployer.protocol.queues.status import ReadHost

    with Hosts(project, progress) as agents:
        looks = agents.start(ReadHost(deep, is_alone=len(agents.each) == 1))
        from deployer.client.queues import show, survey  # noqa: F401

        return survey.take(agents, looks, deep)


def status(project: "Project", progress: "Progress") -> "Status":
    """The release, the workers and the queues. A host or store that cannot be read is listed in `problems`."""
    seen = snapshot(project, progress, deep=False)
    from deployer.client.queues.overview import status_of

    return status_of(seen)


def doctor(project: "Project", progress: "Progress", *, all_hosts: bool = True) -> "Diagnosis":
    """What is wrong with the queues. Without `all_hosts`, the project was narrowed, and others may have workers."""
    seen = replace(snapshot(project, progress, deep=True), all_hosts=all_hosts)
    from deployer.client.queues.rules import diagnose

    diagnosis = diagnose(seen, project.config.doctor)
    if all_hosts and any("doctor" in hook.tasks for hook in project.config.notify):
        from deployer.client.queues.announce import announce

        announce(project, progress, diagnosis)
    return diagnosis
