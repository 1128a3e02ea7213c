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
from ..steps import check, migrate, prove
from ..steps.migrate import Migration
from ..tree.store import Trees
from ..web.health import Web
from ..wire import Message
from ..workers import kinds, privileges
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
    context.fleet.retreat()  # Each host answers for itself, whatever becomes of the others.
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


def plan(context: Context, allow_older: bool, maintenance: bool) -> Message:
    context.fleet.retreat()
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
    if source["needs_composer"]:
        with obstacles.noted():
            _require_composer(context, source["has_composer"])
    with obstacles.noted():
        shared.require_env(site)
    with obstacles.noted():
        check.require_newer(record, source, allow_older)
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
        account = privileges.user_name(os.geteuid())
        fix = f"On the server, run: sudo install -d -o {account} {site.root}"
        obstacles.found.append(Failure(f"{account} may not write to {site.root}.", fix))
    if not shutil.which(context.php):
        fix = "Install PHP there, or name its path as `php` in deploy.toml."
        obstacles.found.append(Failure(f"There is no PHP as `{context.php}`.", fix))


def _check_locks(context: Context, state: State, obstacles: Obstacles) -> None:
    with obstacles.noted():
        lock.require_unfrozen(state)
    journal, holder = state.read("journal"), other_tools.deployer_lock_holder(context.site)
    if lock.is_held(state):
        fix = "Wait for it, or queue with --lock-wait SECONDS."
        obstacles.found.append(Failure(f"The site is locked by {lock.holder(state)}.", fix))
    elif journal:
        context.note(lock.interruption(journal))
    if holder:
        obstacles.found.append(Failure(f"Deployer's lock is held by {holder}.", "Wait for that deploy."))


def _require_composer(context: Context, is_in_source: bool) -> None:
    named = context.config.build.composer
    names = [named] if named else ["composer", "composer.phar"]
    if not is_in_source and not any(shutil.which(name) or os.path.isfile(os.path.expanduser(name)) for name in names):
        fix = "Install it on the server, or build vendor/ elsewhere and deploy with --dir."
        raise Failure("Composer was not found.", fix)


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
