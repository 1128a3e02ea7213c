"""What a server has, and what a deploy would do to it. It takes no lock and writes nothing."""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager
from typing import Iterator

from .. import commands
from ..context import Context
from ..failure import Failure
from ..fleet import CLIENT
from ..site import accounts, lock, other_tools, shared
from ..site.history import History
from ..site.state import State
from ..steps import check, files, migrate, prove, settings
from ..steps.migrate import Migration
from ..tree import composer
from ..tree.store import Trees
from ..web.health import Web
from ..wire import Message
from ..workers import kinds
from ..workers.census import Sight


class Obstacles:
    """A deploy stops at the first. A plan names them all."""

    def __init__(self) -> None:
        self.found: list[Failure] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except (Failure, OSError) as error:
            self.found.append(Failure.of(error))


def describe(context: Context) -> Message:
    """For `init`."""
    context.fleet.stand_alone()
    site, obstacles, sight = context.site, Obstacles(), context.census.look()
    _check_server(context, obstacles)
    markers = {".deployer": "artisan-deployer", ".dep": "Deployer", "revisions.log": "Capistrano"}
    version = commands.run([context.php, "-n", "-r", "echo PHP_VERSION;"])
    return {
        "current": site.current(),
        "tool": next((tool for marker, tool in markers.items() if os.path.exists(f"{site.root}/{marker}")), None),
        "php": version.output if version.ok else None,
        "has_env": bool(site.env_file()),
        "workers": _workers(sight),
        "problems": [context.describe(problem) for problem in obstacles.found],
    }


def plan(context: Context, allow_older: bool, maintenance: bool, accept_settings: bool, discard_edits: bool) -> Message:
    context.fleet.stand_alone()
    site, state, obstacles = context.site, State(context.site.state), Obstacles()
    live, history = site.current(), History(state)
    if live:
        context.app(live)
    transfer = Trees(site.releases, site.state).preview(context.link, live)
    source = context.fleet.wait("source", [CLIENT])[CLIENT]
    other_tools.adopt(site, history)
    record, sight = history.find(live), context.census.look()

    _check_server(context, obstacles)
    _check_locks(context, state, obstacles)
    if source["needs_composer"] and not source["has_composer"]:
        with obstacles.noted():
            composer.find(site.releases, context.config.build.composer)
    with obstacles.noted():
        shared.require_env(site)
    with obstacles.noted():
        check.require_newer(record, source, allow_older)
    with obstacles.noted():
        settings.foretell(context, history, accept_settings)
    with obstacles.noted():
        files.foretell(context, history, discard_edits)
    with obstacles.noted():
        accounts.of_site(context, sight)
    with obstacles.noted():
        for refusal in prove.worker_refusals(context, sight, [live] if live else [], history):
            obstacles.found.append(Failure(refusal.message, refusal.fix))
    if live and context.serves_web:
        with obstacles.noted():
            Web(context, live).require_passable(any(worker.kind is kinds.OCTANE for worker in sight.workers))
    migrations = None
    with obstacles.noted():
        migrations = _migrations(context, live, source["migrations"], maintenance)
    return {
        "current": live,
        "commit": record and record.commit,
        "changed": transfer.changed_paths,
        "bytes": transfer.bytes,
        "removed": transfer.removed_paths,
        "migrations": migrations,
        "workers": _workers(sight),
        "problems": [context.describe(problem) for problem in obstacles.found],
    }


def _workers(sight: Sight) -> list[Message]:
    return [
        {"pid": each.process.pid, "kind": each.kind.command, "release": each.release, "started_by": each.started_by}
        for each in sight.workers
    ]


def _check_server(context: Context, obstacles: Obstacles) -> None:
    site = context.site
    with obstacles.noted():
        other_tools.require_release_layout(site)
    nearest = site.root
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.access(nearest, os.W_OK):
        obstacles.found.append(check.unwritable(site))
    if not shutil.which(context.php):
        fix = "Install PHP there, or name its path as `php` in deploy.toml."
        obstacles.found.append(Failure(f"There is no PHP as `{context.php}`.", fix))


def _check_locks(context: Context, state: State, obstacles: Obstacles) -> None:
    with obstacles.noted():
        lock.require_unfrozen(state)
    journal = state.read("journal")
    if lock.is_held(state):
        obstacles.found.append(lock.refusal(state))
    elif journal:
        context.note(lock.interruption(journal))
    with obstacles.noted():
        other_tools.require_no_deployer_lock(context.site)


def _migrations(context: Context, live: str | None, offered: Message, maintenance: bool) -> list[Message] | None:
    """The live release knows what has run, and the client has the files. None when the database cannot be asked."""
    when = context.config.migrate.when
    if when == "never":
        return []
    if live and not context.app(live).boots:
        context.note(f"Release {live} does not boot, so the pending migrations are not known.")
        return None
    ran, directories, pending = [], {"database/migrations"}, {}
    if live:
        app = context.app(live)
        pending = {each.name: each for each in migrate.pending_in(app) if "/vendor/" in each.path}
        known = app.ask("extras/survey:migrations")
        ran = known["ran"]
        directories.update(os.path.relpath(path, app.directory) for path in known["directories"])
    names = {path: os.path.basename(path)[: -len(".php")] for path in offered if os.path.dirname(path) in directories}
    paths = [path for path, name in names.items() if "_" in name and name not in ran]
    breaks = [None] * len(paths)
    if live and paths:
        unread = [path for path in paths if offered[path] is None]
        if unread:
            offered.update(context.fleet.ask_client(f"migrations for {context.fleet.me}", unread) or {})
        breaks = context.app(live).ask("php/migrations:classify", sources=[offered[path] for path in paths])
    pending.update({names[path]: Migration(names[path], path, how) for path, how in zip(paths, breaks)})
    ordered = sorted(pending.values(), key=lambda migration: migration.name)
    early = [] if maintenance and live else migrate.early_ones(ordered, when, bool(live))
    for migration in ordered:
        if migration.breaks:
            context.note(migrate.warning(migration))
    return [
        {"name": each.name, "side": "before_switch" if each in early else "after_switch", "breaks": each.breaks}
        for each in ordered
    ]
