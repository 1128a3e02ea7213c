"""What every operation on a server works with."""

from __future__ import annotations

import json
import queue
import time
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Callable, Iterator

from ..protocol import envfile, events, hiding
from ..protocol.calls import Call, Hello, Post
from ..protocol.failure import Failure, Problem
from ..protocol.link import Link
from .app import App
from .fleet import Fleet, Stopped
from .processes.census import Census
from .site.paths import Site

if TYPE_CHECKING:
    from deployer.config.models import Config, Host

    from .release.tree.ahead import Ahead


class Step:
    summary = ""
    ok = True


class Context:
    def __init__(self, hello: Hello, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
        # The client validated the settings. Here they keep their shape and types, without pydantic.
        self.config: Config = json.loads(hello.config, object_hook=lambda fields: SimpleNamespace(**fields))
        self.host: Host = next(host for host in self.config.hosts if host.ssh == hello.host)
        self.is_partial = hello.is_partial  # --only left out some hosts.
        self.by, self.stages = hello.by, hello.stages
        self.secrets = hiding.secrets_in_url(self.config.health.url)
        self.notes: list[str] = []
        self.steps_begun: set[str] = set()
        self.afterwards: list[Callable[[], None]] = []
        self.ahead: Ahead | None = None
        self.calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self.link = Link(read, write, self.config.ssh.timeout, self._on_message)
        self.fleet: Fleet = Fleet(self.link, self.host.ssh, [host.ssh for host in self.config.hosts])
        self.site = Site(self.config.path)
        self._apps: dict[str, App] = {}

    @cached_property
    def census(self) -> Census:
        return Census(self.site, self.config.workers.ignore_users, self.config.workers.ignore)

    @cached_property
    def php(self) -> str:
        """The configured PHP, or else the one that the site's workers run."""
        return self.config.php or self.census.look().php() or "php"

    @property
    def serves_web(self) -> bool:
        return "web" in self.host.roles and self.config.health.enabled

    @property
    def needs_workers(self) -> bool:
        return "worker" in self.host.roles and self.config.workers.expect != 0 and self.config.workers.mode != "none"

    def live(self) -> str:
        current = self.site.current()
        if not current:
            raise Failure(f"Nothing is live in {self.site.root}.", "Check `path` in deploy.toml, or deploy first.")
        return current

    def app(self, release: str, is_early: bool = False) -> App:
        """That release, booted once and kept for further questions. It boots in the background."""
        if release not in self._apps or self._apps[release].has_died:
            self._apps[release] = App(self.php, self.site.release(release), is_early=True)
        if not is_early:
            self._apps[release].boot()
        return self._apps[release]

    def close_app(self, release: str) -> None:
        if release in self._apps:
            self._apps.pop(release).close()

    @contextmanager
    def step(self, name: str) -> Iterator[Step]:
        step, started = Step(), time.monotonic()
        self.steps_begun.add(name)
        self.link.emit(events.StepBegan(name))
        try:
            yield step
        except BaseException:
            step.ok = False
            raise
        finally:
            self.link.emit(events.StepEnded(name, step.ok, step.summary, time.monotonic() - started))

    def status(self, text: str) -> None:
        """Say what a long step is waiting for."""
        self.link.emit(events.Waiting(self.redact(text)))

    def note(self, text: str) -> None:
        text = self.redact(text)
        if text not in self.notes:
            self.notes.append(text)
            self.link.emit(events.Note(text))

    def redact(self, text: str) -> str:
        return hiding.hide(text, self.all_secrets)

    @property
    def all_secrets(self) -> list[str]:
        return [*self._env_secrets, *self.secrets]

    def describe(self, failure: Failure) -> Problem:
        message, fix, detail = map(self.redact, [failure.message, failure.fix, failure.detail])
        return Problem(message, fix, detail, elsewhere=isinstance(failure, Stopped))

    def close(self) -> None:
        """Do what need not keep the user waiting."""
        for release in list(self._apps):
            self.close_app(release)
        for work in self.afterwards:
            work()

    def _on_message(self, message: object) -> None:
        if isinstance(message, Post):
            self.fleet.on_post(message)
        elif isinstance(message, Call):
            self.calls.put(message)

    @cached_property
    def _env_secrets(self) -> list[str]:
        return envfile.secrets_in(self.site.env_file())
