"""A change of the servers' `.env`, as the client runs it."""

import hashlib
import time
from pathlib import Path
from typing import NamedTuple

from deployer.client import dotenv, env_seen, env_typed, runs
from deployer.client.hosts import HostFailure, Hosts, first_failure
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol import env_edits, envfile
from deployer.protocol.env import EnvFiles, EnvWritten, PushEnv, ReadEnv
from deployer.protocol.events import Note
from deployer.protocol.releasing import Options, RunResult
from deployer.protocol.reports import Report


class Written(NamedTuple):
    """The file was only to be replaced."""

    written: dict[str, EnvWritten]
    failure: HostFailure | None


class Push:
    """It begins by reading each host's file. `text` is as in PushEnv, and `path` is the local file."""

    def __init__(
        self, project: Project, progress: Progress, hosts: Hosts, path: Path, text: str | dict[str, str | None] | None
    ) -> None:
        self._project, self._progress, self._hosts, self._path, self._text = project, progress, hosts, path, text
        self._started = time.time()
        self._files = hosts.call(ReadEnv(with_previous=text is None))
        self._old = {host: files.text for host, files in self._files.items()}
        self._new = {host: _after(text, files) for host, files in self._files.items()}

    def differences(self) -> dict[str, dotenv.Difference]:
        return {host: dotenv.compare(self._new[host], old) for host, old in self._old.items()}

    def run(self, remove: set[str], force: bool, file_only: bool, lock_wait: float) -> Report | Written:
        project, is_undo = self._project, self._text is None
        pushes: list[env_seen.Push] = []
        if isinstance(self._text, dict):  # It is not remembered: the local file lacks it, and must not undo it.
            env_typed.require_removable(self._text, [dotenv.settings(old) for old in self._old.values()], force)
        else:
            pushes = [self._compared(host) for host in self._files]
            edited = [host for host, files in self._files.items() if files.is_edited] if is_undo else None
            env_seen.require_nothing_lost(pushes, edited, remove, force)
        self._note_vite()

        checked = {host: hashlib.sha256(files.data).hexdigest() for host, files in self._files.items()}
        options = runs.with_composer_auth(project, Options(now=time.time(), lock_wait=lock_wait))
        blind = [push.host for push in pushes if push.seen.values is None]
        results = runs.see_through(
            project, self._progress, self._hosts, PushEnv(self._text, checked, force, file_only, options, blind)
        )
        for push in pushes:
            if _is_replaced(results[push.host]):
                push.remember(is_undo)
        written = {host: result for host, result in results.items() if isinstance(result, EnvWritten)}
        others = {host: result for host, result in results.items() if not isinstance(result, EnvWritten)}
        if written or not any(isinstance(result, RunResult) or result.may_have_switched for result in others.values()):
            return Written(written, first_failure(others))
        return runs.conclude(project, self._progress, runs.report("env-push", others, self._progress, self._started))

    def _compared(self, host: str) -> env_seen.Push:
        seen = env_seen.Seen(host, self._project.config.path, self._path)
        old, new = dotenv.settings(self._old[host]), dotenv.settings(self._new[host])
        return env_seen.Push(host, old, new, seen, self._files[host].unpushed)

    def _note_vite(self) -> None:
        def baked(text: str) -> set[tuple[str, str]]:
            values = envfile.expanded(dotenv.settings(text))  # Most of them only repeat another setting.
            return {(name, value) for name, value in values.items() if name.startswith(envfile.ASSET_PREFIXES)}

        changes = [baked(old) ^ baked(self._new[host]) for host, old in self._old.items() if old]
        names = sorted({name for change in changes for name, _ in change})
        if names:
            self._progress.event("", Note(f"The assets get {', '.join(names)} only when the next deploy builds them."))


def _after(text: str | dict[str, str | None] | None, files: EnvFiles) -> str:
    if isinstance(text, dict):
        return env_edits.apply(files.text, text)
    return text or bytes.fromhex(files.previous).decode(errors="replace")


def _is_replaced(result: RunResult | EnvWritten | HostFailure) -> bool:
    if isinstance(result, RunResult):
        return result.report.outcome in ("deployed", "unproven")
    return isinstance(result, EnvWritten)
