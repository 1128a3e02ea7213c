"""The settings that a task runs with. pydantic is slow to start, so it sees deploy.toml only after a change."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from deployer.config.locate import FILE_NAME, cache_file, locate, typed_path
from deployer.protocol.failure import Failure
from deployer.protocol.stored import replace_file

if TYPE_CHECKING:
    from deployer.config.models import Config, Host

_LARGEST_FILE = 1 << 20


class _Table(SimpleNamespace):
    """A model's fields without its methods, as the agent has them."""

    __repr__ = object.__repr__  # A value may be a secret.


@dataclass(frozen=True)
class Project:
    """An app's directory, and its settings for one stage."""

    root: Path
    config: Config
    stage: str | None = None
    is_partial: bool = False  # --only left out some of the stage's hosts.
    # Every stage of the file, this one too. Under "" is the file without a stage, where that is a site too.
    stages: Mapping[str, Config] = field(default_factory=dict)

    @property
    def ssh_config(self) -> Path | None:
        return self.root / typed_path(self.config.ssh.config) if self.config.ssh.config else None

    @property
    def env_file(self) -> Path:
        return self.root / f".env.{self.stage or 'production'}"

    @property
    def on_first_host(self) -> Project:
        return self.with_hosts(self.config.hosts[:1])

    def with_hosts(self, hosts: Sequence[Host]) -> Project:
        return replace(self, config=cast("Config", _Table(**vars(self.config) | {"hosts": list(hosts)})))

    def of_stage(self, stage: str) -> Project:
        return _choose(self.root, FILE_NAME, self.stages, stage)

    def for_servers(self) -> str:
        """A webhook's URL is its password, and the servers have no use for it."""
        return json.dumps(vars(self.config) | {"notify": []}, default=vars)


def load(file: str | Path | None = None, stage: str | None = None, only: Sequence[str] = ()) -> Project:
    """Read `file`, or the nearest deploy.toml. `only` narrows the hosts, by name or by role."""
    path = locate(file)
    return _narrow(_choose(path.parent, path.name, _stages_of(path, stage), stage), only)


def validate(origin: str, settings: dict[str, Any]) -> Config:
    """For settings that are in no file yet."""
    from deployer.config import validation

    return cast("Config", _as_tables(validation.validate(origin, settings)))


def _as_tables(settings: object) -> object:
    return json.loads(json.dumps(settings), object_hook=lambda fields: _Table(**fields))


def _stages_of(path: Path, stage: str | None) -> dict[str, Config]:
    with path.open("rb") as file:  # A pipe or a device does not tell its size.
        content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise Failure(f"{path.name} is larger than 1 MB.", "Check that it is the right file.")
    # Another version of ours has other rules and defaults.
    rules = b"".join(module.read_bytes() for module in sorted(Path(__file__).parent.glob("*.py")))
    kept, seal = cache_file("settings", str(path)), hashlib.sha256(rules + content).hexdigest()
    stages: dict[str, object] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        stages = dict(json.loads(kept.read_bytes())[seal])
    if (stage or "") not in stages:
        from deployer.config.validation import read_stages

        stages = dict(read_stages(path.name, content, stage))
        with suppress(OSError):
            kept.parent.mkdir(0o700, parents=True, exist_ok=True)
            replace_file(str(kept), json.dumps({seal: stages}).encode(), 0o600)
    return {name: cast("Config", _as_tables(settings)) for name, settings in stages.items()}


def _choose(root: Path, file: str, stages: Mapping[str, Config], stage: str | None) -> Project:
    if (stage or "") not in stages:
        known = ", ".join(filter(None, stages)) or "none"
        raise Failure(f"{file} has no stage named {stage}.", f"Its stages: {known}.")
    return Project(root, stages[stage or ""], stage, stages=stages)


def _narrow(project: Project, only: Sequence[str]) -> Project:
    hosts, wanted = project.config.hosts, {name.strip() for names in only for name in names.split(",")}
    names = [{host.ssh, host.ssh.rpartition("@")[2], *host.roles} for host in hosts]
    for unknown in sorted(wanted.difference(*names)):
        known = ", ".join(host.ssh for host in hosts)
        raise Failure(f"--only {unknown} matches no host or role.", f"The hosts: {known}.")
    chosen = [host for host, known_as in zip(hosts, names, strict=True) if not wanted or wanted & known_as]
    return replace(project.with_hosts(chosen), is_partial=len(chosen) < len(hosts))
