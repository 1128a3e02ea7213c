"""The queue tasks on the client. Importing this loads nothing heavy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployer.config.load import Project
    from deployer.output.progress import Progress
    from deployer.queues.findings import Diagnosis
    from deployer.queues.overview import Status


def status(project: "Project", progress: "Progress") -> "Status":
    """The release, the workers and the queues. A host or store that cannot be read is listed in `problems`."""
    from deployer.queues import overview, survey

    return overview.status_of(survey.take(project, progress, deep=False))


def doctor(project: "Project", progress: "Progress", *, all_hosts: bool = True) -> "Diagnosis":
    """What is wrong with the queues. Without `all_hosts`, the project was narrowed, and others may have workers."""
    from deployer.queues import rules, survey

    return rules.diagnose(survey.take(project, progress, deep=True, all_hosts=all_hosts), project.config.doctor)
