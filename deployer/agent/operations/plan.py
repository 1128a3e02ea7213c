"""What a server has, and what a deploy would do to it. It takes no lock and writes nothing."""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager
from typing import Iterator

from ...protocol.failure import Failure
from ...protocol.plan import (
    DescribeServer,
    FoundWorker,
    HostPlan,
    MakePlan,
    Offer,
    PlannedMigration,
    PlanRollback,
    ReadSource,
    RollbackPlan,
    Server,
)
from .. import commands
from ..background import Background
from ..context import Context
from ..php import migrations as php
from ..processes import kinds
from ..processes.census import Observation
from ..release.migrations import pending
from ..release.migrations.kinds import AFTER, BEFORE, Migration
from ..release.tree import composer
from ..release.tree.store import Transfer, Trees
from ..run import Run
from ..site import accounts, env_file, lock, lost_records, other_tools
from ..site.history import History
from ..site.state import State
from ..steps import check, files, hold, migrate, prove, servers, settings
from ..web.health import Web
from . import answers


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


@answers(DescribeServer)
def describe(context: Context, _: DescribeServer) -> Server:
    site, obstacles, observation = context.site, Obstacles(), context.census.look()
    _check_server(context, obstacles)
    markers = {".deployer": "artisan-deployer", ".dep": "Deployer", "revisions.log": "Capistrano"}
    version = commands.run([context.php, "-n", "-r", "echo PHP_VERSION;"])
    return Server(
        current=site.current(),
        tool=next((tool for marker, tool in markers.items() if os.path.exists(f"{site.root}/{marker}")), None),
        php=version.output if version.ok else None,
        has_env=bool(site.env_file()),
        workers=_workers(observation),
        problems=[context.describe(problem) for problem in obstacles.found],
    )


@answers(MakePlan)
def plan(context: Context, request: MakePlan) -> HostPlan:
    options = request.options
    context.fleet.stand_alone()
    site, state, obstacles = context.site, State(context.site.state), Obstacles()
    live, history = site.current(), History(state)
    trees = Trees(site.releases, site.state)
    preview = Background(lambda: trees.preview(context.link, live))
    other_tools.adopt(site, history)
    record, observation = history.find(live), context.census.look()

    _check_server(context, obstacles)
    _check_locks(context, state, obstacles)
    with obstacles.noted():
        env_file.require(site)
    with obstacles.noted():
        settings.foretell(context, history, options.accept_settings)
    with obstacles.noted():
        accounts.of_site(context, observation)
    with obstacles.noted():
        for refusal in prove.worker_refusals(context, observation, [live] if live else [], history):
            obstacles.found.append(Failure(refusal.message, refusal.fix))
    obstacles.found += servers.foretell(context, observation)
    is_octane = observation.runs(kinds.OCTANE)
    if live and context.serves_web and not servers.is_octane_down(site, observation):
        with obstacles.noted():
            Web(context, live).require_passable(is_octane)

    # The rest needs the source, which the client has been listing meanwhile.
    transfer, source = preview.result(), context.fleet.from_client("source", Offer)
    if source.needs_composer and not source.has_composer:
        with obstacles.noted():
            composer.find(site.releases, context.config.build.composer)
    with obstacles.noted():
        check.require_no_step_back(context, record, source.commit, options.allow_older)
    with obstacles.noted():
        files.foretell(context, history, trees, options.discard_edits)
    migrations = None
    with obstacles.noted():
        migrations = _migrations(context, live, source.migrations, transfer)
    if migrations and options.maintenance and live:
        migrations = migrate.under_maintenance(migrations)
    if migrations and (0 < options.batch < len(context.fleet.hosts) or context.is_partial):
        with obstacles.noted():
            migrate.require_rollable(migrations)
    return HostPlan(
        context.fleet.me,
        seen=True,
        current=live,
        commit=record.commit if record else None,
        changed=list(transfer.changed_paths),
        removed=list(transfer.removed_paths),
        bytes=transfer.bytes,
        migrations=None if migrations is None else [_planned(migration) for migration in migrations],
        workers=_workers(observation),
        problems=[context.describe(problem) for problem in obstacles.found],
        cannot_hold=hold.obstacle(is_octane, "config" in context.config.build.caches),
    )


@answers(PlanRollback)
def plan_rollback(context: Context, request: PlanRollback) -> RollbackPlan:
    context.fleet.stand_alone()  # A host that has answered has not failed.
    run, obstacles = Run(context, "rollback", request.options), Obstacles()
    run.previous, is_busy = context.live(), lock.is_held(run.state)
    if is_busy:
        context.note(f"The site is locked by {lock.holder(run.state)}. The target may be another once that has ended.")
    lost_records.restore(context, run.history)
    other_tools.adopt(context.site, run.history)
    with obstacles.noted():
        check.choose_rollback_target(run, None if is_busy else run.state.read("journal"))
    problems = [context.describe(problem) for problem in obstacles.found]
    return RollbackPlan(run.previous, run.release, run.record.commit, run.record.subject, list(run.applied), problems)


def _workers(observation: Observation) -> list[FoundWorker]:
    return [
        FoundWorker(each.process.pid, each.kind.command, each.release, each.started_by) for each in observation.workers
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


def _migrations(
    context: Context, live: str | None, offered: dict[str, str | None], changed: Transfer
) -> list[Migration] | None:
    """The live release knows what has run, and the client has the files. None when the database cannot be asked."""
    setting = context.config.migrate.when
    if setting == "never":
        return []
    app = context.app(live) if live else None
    if app and not app.boots:
        context.note(f"Release {live} does not boot, so the pending migrations are not known.")
        return None
    ran: list[str] = []
    directories, known = {"database/migrations"}, {}
    if app:
        status = php.status(app)
        ran, known = status.ran, {each.name: each for each in pending.listed(app, status)}
        directories.update(os.path.relpath(path, app.directory) for path in status.directories)
    found = {name: each for name, each in known.items() if "vendor/" in each.path}
    for path in offered:
        name = os.path.basename(path)[: -len(".php")]
        if os.path.dirname(path) in directories and "_" in name and name not in ran:
            found[name] = known[name] if name in known and path not in changed.changed_paths else Migration(name, path)

    def read(path: str) -> str | None:
        if path not in changed.changed_paths:
            return pending.reader_in(app.directory)(path) if app and path not in changed.removed_paths else None
        if offered.get(path) is None:
            offered.update(context.fleet.ask_client(f"file {path}", ReadSource([path])) or {})
        return offered.get(path)

    def exists(path: str) -> bool:
        is_live = bool(app and os.path.isfile(os.path.join(app.directory, path)))
        return path in changed.changed_paths or (is_live and path not in changed.removed_paths)

    ordered = [found[name] for name in sorted(found)]
    return pending.arranged(
        app, pending.with_schema_dump(app, status, ordered, exists) if app else ordered, read, setting
    )


def _planned(migration: Migration) -> PlannedMigration:
    side = BEFORE if migration.when == BEFORE else AFTER
    return PlannedMigration(migration.name, migration.kind, migration.reason, migration.when, side, migration.breaks)
