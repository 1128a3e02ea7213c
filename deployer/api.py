"""The Python API. Each call returns the report that `--json` prints, and prints nothing itself.

A run that went badly is a report, not an exception. `Failure` is raised only when a run could not begin.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from deployer.client import blanks, confirmation
from deployer.client import deploy as deploying
from deployer.client import rollback as rolling_back
from deployer.client import verify as verifying
from deployer.config.load import Project, load
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.releasing import Options
from deployer.protocol.reports import Report

if TYPE_CHECKING:
    from deployer.client.queues.overview import Status
    from deployer.transport.fabric import Connection

__all__ = ["Failure", "Report", "connections", "deploy", "rehearse", "rollback", "status", "verify"]


def deploy(
    config: str | Path | None = None,
    *,
    stage: str | None = None,
    only: Sequence[str] | None = None,
    ref: str | None = None,
    from_stage: str | None = None,
    directory: str | Path | None = None,
    lock_wait: float = 0,
    batch: int = 0,
    watch: float = 0,
    maintenance: bool = False,
    allow_older: bool = False,
    accept_settings: bool = False,
    discard_edits: bool = False,
    skip_rehearsal: bool = False,
    confirm: str | None = None,
) -> Report:
    """Release the app, prove that the web tier and every worker run it, and roll back if not."""
    project = _project(config, stage, only, ref=ref, from_stage=from_stage, directory=directory, confirm=confirm)
    confirmation.require(project, "deploy", confirm, may_ask=False)
    options = Options(
        lock_wait=lock_wait,
        batch=batch,
        watch=watch,
        maintenance=maintenance,
        allow_older=allow_older,
        accept_settings=accept_settings,
        discard_edits=discard_edits,
        skip_rehearsal=skip_rehearsal,
    )
    return deploying.deploy(project, Progress(), ref, str(directory) if directory else None, options, from_stage)


def rehearse(
    config: str | Path | None = None,
    *,
    stage: str | None = None,
    only: Sequence[str] | None = None,
    ref: str | None = None,
    directory: str | Path | None = None,
    lock_wait: float = 0,
) -> Report:
    """Build a release and try it beside the live one. Migrates nothing, switches nothing, and keeps nothing."""
    project = _project(config, stage, only, ref=ref, directory=directory)
    return deploying.rehearse(project, Progress(), ref, str(directory) if directory else None, lock_wait)


def rollback(
    config: str | Path | None = None,
    *,
    stage: str | None = None,
    only: Sequence[str] | None = None,
    to: str | None = None,
    yes: bool = False,
    lock_wait: float = 0,
    confirm: str | None = None,
) -> Report:
    """Go back to an earlier good release, and prove it."""
    project = _project(config, stage, only, to=to, confirm=confirm)
    confirmation.require(project, "rollback", confirm, may_ask=False)
    return rolling_back.rollback(project, Progress(), Options(to=to, yes=yes, lock_wait=lock_wait))


def verify(
    config: str | Path | None = None,
    *,
    stage: str | None = None,
    only: Sequence[str] | None = None,
    wait: float = 0,
    watch: float = 0,
) -> Report:
    """Check that the site is healthy and that every worker runs the live release. Changes nothing."""
    return verifying.verify(_project(config, stage, only), Progress(), wait=wait, watch=watch)


def status(
    config: str | Path | None = None, *, stage: str | None = None, only: Sequence[str] | None = None
) -> "Status":
    """The release, the workers and the queues. Changes nothing."""
    from deployer.client import queues

    return queues.status(_project(config, stage, only), Progress())


def connections(
    config: str | Path | None = None, *, stage: str | None = None, only: Sequence[str] | None = None
) -> "list[Connection]":
    """A Fabric Connection for each host. It logs in on first use, and checks the host keys as a deploy does."""
    from deployer.transport.fabric import Connection
    from deployer.transport.route import resolve

    project = _project(config, stage, only)
    timeout = project.config.ssh.timeout
    return [Connection(resolve(host.ssh, project.ssh_config, timeout), timeout) for host in project.config.hosts]


def _project(config: str | Path | None, stage: str | None, only: Sequence[str] | None, **others: object) -> Project:
    given = {"config": config, "stage": stage, "only": only, **others}
    blanks.refuse({f"`{name}`": value for name, value in given.items()})
    try:
        return load(config, stage, [only] if isinstance(only, str) else only or ())
    except OSError as error:
        raise Failure.of(error) from error
