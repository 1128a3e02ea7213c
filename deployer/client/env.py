"""A change of the servers' `.env`, as the client runs it."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from deployer.client import dotenv, env_seen, env_typed, runs
from deployer.client.hosts import HostFailure, Hosts, first_failure
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol import env_edits, envfile
from deployer.protocol.env import EnvFiles, EnvWritten, PushEnv, ReadEnv
from deployer.protocol.events import Note
from deployer.protocol.releasing import RunResult
from deployer.protocol.reports import Report

Text = str | dict[str, str | None] | None  # As in PushEnv.


class Written(NamedTuple):
    """The file was only to be replaced."""

    written: dict[str, EnvWritten]
    failure: HostFailure | None


def differences(text: Text, files: Mapping[str, EnvFiles]) -> dict[str, dotenv.Difference]:
    return {host: dotenv.compare(_after(text, each), each.text) for host, each in files.items()}


def push(project: Project, progress: Progress, path: Path, request: PushEnv, remove: set[str]) -> Report | Written:
    """`path` is the local file, and `remove` has the names that are meant to go."""
    started, text, is_undo = time.time(), request.text, request.text is None
    with Hosts(project, progress) as hosts:
        files = hosts.call(ReadEnv(with_previous=is_undo))
        old = {host: dotenv.settings(each.text) for host, each in files.items()}
        new = {host: dotenv.settings(_after(text, each)) for host, each in files.items()}
        pushes: list[env_seen.Push] = []
        if isinstance(text, dict):  # It is not remembered: the local file lacks it, and must not undo it.
            env_typed.require_removable(text, list(old.values()), request.force)
        else:
            for host, each in files.items():
                seen = env_seen.Seen(host, project.config.path, path)
                pushes.append(env_seen.Push(host, old[host], new[host], seen, each.unpushed))
            edited = [host for host, each in files.items() if each.is_edited] if is_undo else None
            env_seen.require_nothing_lost(pushes, edited, remove, request.force)
        changes = [_baked(each.text) ^ _baked(_after(text, each)) for each in files.values() if each.data]
        if names := sorted({name for change in changes for name, _ in change}):
            progress.event("", Note(f"The assets get {', '.join(names)} only when the next deploy builds them."))
        request.checked = {host: hashlib.sha256(each.data).hexdigest() for host, each in files.items()}
        request.blind = [each.host for each in pushes if each.seen.values is None]
        request.options = runs.with_composer_auth(project, replace(request.options, now=time.time()))
        results = runs.see_through(project, progress, hosts, request)
    for pushed in pushes:
        if _is_replaced(results[pushed.host]):
            pushed.remember(is_undo)
    written = {host: result for host, result in results.items() if isinstance(result, EnvWritten)}
    others = {host: result for host, result in results.items() if not isinstance(result, EnvWritten)}
    if written or not any(isinstance(result, RunResult) or result.may_have_switched for result in others.values()):
        return Written(written, first_failure(others))
    return runs.conclude(project, progress, runs.report("env-push", others, progress, started))


def _baked(text: str) -> set[tuple[str, str]]:
    values = envfile.expanded(text)  # Most of them only repeat another setting.
    return {(name, value) for name, value in values.items() if name.startswith(envfile.ASSET_PREFIXES)}


def _after(text: Text, files: EnvFiles) -> str:
    if isinstance(text, dict):
        return env_edits.apply(files.text, text)
    return text or bytes.fromhex(files.previous).decode(errors="replace")


def _is_replaced(result: RunResult | EnvWritten | HostFailure) -> bool:
    if isinstance(result, RunResult):
        return result.report.outcome in ("deployed", "unproven")
    return isinstance(result, EnvWritten)
