"""Logins that begin before deploy.toml is read again, which takes as long as two round trips."""

import hashlib
import json
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deployer.client import bundle
from deployer.client.cache import cache_file
from deployer.config.locate import locate
from deployer.transport.connect import Choice, open_stream
from deployer.transport.stream import Stream

if TYPE_CHECKING:
    from deployer.config.load import Project

_LARGEST_SETTINGS = 1 << 20


class Login(NamedTuple):
    host: str
    ssh_config: str | None
    timeout: float
    transport: Choice
    python: str

    @classmethod
    def of(cls, project: "Project", host: str) -> "Login":
        ssh, config = project.config.ssh, project.ssh_config
        return cls(host, str(config) if config else None, ssh.timeout, ssh.transport, ssh.python)


_begun: dict[Login, Future[Stream]] = {}


def log_in(login: Login) -> Future[Stream]:
    """The agent's command, started on the host."""
    return _begun.pop(login, None) or _begin(login)


def _begin(login: Login) -> Future[Stream]:
    stream: Future[Stream] = Future()
    config = Path(login.ssh_config) if login.ssh_config else None
    command = bundle.command(login.python)  # In another thread, each file's read would wait behind this one's work.

    def connect() -> None:
        try:
            stream.set_result(
                open_stream(login.host, command, config=config, timeout=login.timeout, choice=login.transport)
            )
        except Exception as error:
            stream.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    return stream


def load_with_head_start(file: str | None, stage: str | None, only: Sequence[str]) -> "Project":
    """The very same file and flags led to these hosts last time, so a mistake in them still connects to nothing."""
    path = locate(file)
    memo, seal = cache_file("logins", repr((str(path), stage, only))), _seal(path)
    known: list[Login] = []
    with suppress(OSError, ValueError, TypeError, KeyError):
        known = [Login(*each) for each in json.loads(memo.read_bytes())[seal]]
    _begun.update({login: _begin(login) for login in set(known).difference(_begun)})
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 50)  # Or each step of a login would wait that long behind the imports.
    try:
        from deployer.config.load import load

        project = load(path, stage, only)
    finally:
        sys.setswitchinterval(usual)
    # A stage that asks for confirmation is not touched before it has it.
    logins = [] if project.config.confirm else [Login.of(project, host.ssh) for host in project.config.hosts]
    if seal and logins != known and seal == _seal(path):
        with suppress(OSError):
            memo.parent.mkdir(0o700, parents=True, exist_ok=True)
            memo.write_text(json.dumps({seal: logins}))
    return project


def _seal(path: Path) -> str:
    """Empty for a pipe, which can be read only once."""
    if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_SETTINGS:
        return ""
    return hashlib.sha256(path.read_bytes()).hexdigest()
