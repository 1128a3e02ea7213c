"""Which stages of deploy.toml are one site under two names, as a stage that only logs in as root is."""

from typing import TYPE_CHECKING

from deployer.config.load import Project
from deployer.protocol.calls import Stages

if TYPE_CHECKING:
    from deployer.config.models import Config


def _machines(config: "Config") -> set[str]:
    return {host.ssh.rpartition("@")[2] for host in config.hosts}


def _same_site(project: Project) -> "dict[str, Config]":
    own = project.stages.get(project.stage or "", project.config)
    return {
        name: config
        for name, config in {project.stage or "": own, **project.stages}.items()
        if config.path == own.path and _machines(config) & _machines(own)
    }


def names(project: Project) -> Stages:
    same = _same_site(project)
    others = {name: config for name, config in project.stages.items() if name not in same}
    return Stages(*([f"{name}\n{config.path}" for name, config in group.items()] for group in (same, others)))


def has_all_hosts(project: Project) -> bool:
    return all(_machines(config) <= _machines(project.config) for config in _same_site(project).values())
