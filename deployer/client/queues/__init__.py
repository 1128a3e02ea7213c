"""The queue tasks on the client. Modules are loaded late, so that the logins start first."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployer.client.queues.findings import Diagnosis
    from deployer.client.queues.overview import Status
    from deployer.config.load import Project
    from deployer.output.progress import Progress


def status(project: "Project", progress: "Progress") -> "Status":
    """The release, the workers and the queues. A host or store that cannot be read is listed in `problems`."""
    from deployer.client.queues.survey import take

    snapshot = take(project, progress, deep=False)
    from deployer.client.queues.overview import status_of

    return status_of(snapshot)


def doctor(project: "Project", progress: "Progress", *, all_hosts: bool = True) -> "Diagnosis":
    """What is wrong with the queues. Without `all_hosts`, the project was narrowed, and others may have workers."""
    from deployer.client.queues.survey import take

    snapshot = take(project, progress, deep=True, all_hosts=all_hosts)
    from deployer.client.queues.rules import diagnose

    diagnosis = diagnose(snapshot, project.config.doctor)
    if all_hosts and any("doctor" in hook.tasks for hook in project.config.notify):
        from deployer.client.queues.announce import announce

        announce(project, progress, diagnosis)
    return diagnosis
