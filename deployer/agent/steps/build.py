"""Making a release that is ready to go live. Until then it is private, and the live one is left alone."""

from __future__ import annotations

import os
from contextlib import closing
from typing import Sequence

from ..app import App
from ..failure import Failure
from ..run import Run
from ..site import access, accounts, history, shared
from ..web import assets, beacon
from ..workers import privileges
from . import go_live, migrate, prove

VIEWS = "bootstrap/cache/views"
_ALL = access.READ | access.WRITE | access.ENTER


def upload(run: Run) -> None:
    with run.step("upload") as step:
        sent = run.trees.receive(run.context.link, run.record.id, run.previous)
        step.summary = f"{sent.files} {'file' if sent.files == 1 else 'files'}, {sent.bytes / 1000:,.0f} kB"
        step.summary += f", {sent.removed} removed" if sent.removed else ""
        prove.require_restartable_workers(run)
        link_shared(run)


def build(run: Run) -> None:
    release, context, settings = run.record.id, run.context, run.config.build
    directory = run.site.release(release)
    with run.step("build") as step:
        env = {"COMPOSER_AUTH": run.options.composer_auth} if run.options.composer_auth else {}
        done = run.trees.install_dependencies(
            release, run.previous, context.php, settings.composer, env, settings.timeout
        )
        _build_caches(run, directory)
        step.summary = f"{done}; caches built"
    with context.step("trial") as step:
        app = context.app(release)
        earlier = history.fallbacks(run.history.records, run.site.names(), run.previous)
        assets.carry(run.site, run.trees, earlier, release, settings.assets)
        if run.record.commit and not os.path.lexists(f"{directory}/REVISION"):
            with open(f"{directory}/REVISION", "w") as revision:
                revision.write(run.record.commit + "\n")
        run.trees.seal(release)
        _open_up(run, directory, _link_databases(run, app, create=True))
        migrate.plan(run)
        app.ask("php/app:trial", database=run.config.migrate.when != "never", tables=not run.pending, services=True)
        go_live.prepare(run, release)
        step.summary = f"Laravel {app.facts['laravel']} boots, and reaches its database, cache and queue"
    migrate.agree(run)


def link_shared(run: Run) -> None:
    directory = run.site.release(run.record.id)
    targets = shared.link_paths(run.site, run.record.id, run.config.shared, run.history.inherited_links)
    os.makedirs(f"{directory}/{VIEWS}", exist_ok=True)
    # A service provider may query the database while the caches are built.
    if run.previous and run.context.app(run.previous).boots:
        _link_databases(run, run.context.app(run.previous), create=False)
    # Before anything is logged, so that the new files are open to both accounts.
    storage = targets["storage"]
    directories = [storage, *(f"{storage}/{name}" for name in ("app", "framework", *shared.STORAGE_DIRECTORIES))]
    directories += [f"{storage}/framework/cache", f"{directory}/bootstrap/cache", f"{directory}/{VIEWS}"]
    directories += [targets[path] for path in run.config.shared if os.path.isdir(targets[path])]
    for uid in accounts.of_site(run.context, run.sights[-1]):
        closed = [path for path in directories if not access.grant(uid, path, _ALL)]
        if closed:
            refusal = _no_access(uid, "write to", closed[0], "rwX")
            if not run.previous:
                raise refusal
            run.context.note(f"{refusal.message} {refusal.fix}")  # The live release gets by without it.
        for log in os.scandir(f"{storage}/logs"):
            if log.name.endswith(".log") and log.stat().st_uid == os.geteuid():
                access.grant(uid, log.path, access.READ | access.WRITE)


def _link_databases(run: Run, app: App, create: bool) -> list[str]:
    inside, outside = {}, []
    for connection, path in app.facts["sqlite"].items():
        is_default = connection == app.facts["database"]
        path = os.path.normpath(path)
        for top in (app.directory, run.site.link):
            if path.startswith(top + "/") and not os.path.relpath(path, top).startswith("storage/"):
                inside[os.path.relpath(path, top)] = create and is_default
                break
        else:
            if run.site.release_of(os.path.realpath(path)) and os.path.exists(path):
                raise Failure(
                    f"The SQLite database {path} lies in a release that will be pruned one day.",
                    "Take DB_DATABASE out of .env if it is that release's database/database.sqlite; we then move it.",
                )
            if create and is_default and os.path.isdir(os.path.dirname(path)) and not run.previous:
                os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o640))
            outside += [path] if os.path.isfile(path) else []
    return [*shared.link_sqlite(run.site, run.record.id, inside), *outside]


def _build_caches(run: Run, directory: str) -> None:
    commands = [
        "package:discover",
        *(f"{cache}:cache" for cache in ("view", "event", "config", "route") if cache in run.config.build.caches),
    ]
    # Compiled views are the release's own: view:cache would empty the directory that the live release is using.
    env = {"VIEW_COMPILED_PATH": f"{directory}/{VIEWS}"} if "config:cache" in commands else {}
    with closing(App(run.context.php, directory, env)) as builder:
        builder.ask("php/caches:build", timeout=run.config.build.timeout, commands=commands)
    if os.path.isfile(f"{directory}/{beacon.CONFIG}"):
        beacon.install(directory, beacon.secret(run.state, create=True))


def _open_up(run: Run, directory: str, databases: Sequence[str]) -> None:
    config, env_file = f"{directory}/{beacon.CONFIG}", f"{directory}/.env"
    uids = accounts.of_site(run.context, run.sights[-1])
    if os.path.isfile(config):
        access.match_readers(config, env_file, uids)
    for uid in uids:
        if not access.can(uid, config if os.path.isfile(config) else env_file, access.READ):
            raise _no_access(uid, "read", os.path.realpath(env_file), "r")
        for database in databases:  # SQLite makes its journal beside the database.
            access.grant(uid, database, access.READ | access.WRITE)
            if os.path.dirname(database) != run.site.root:
                access.grant(uid, os.path.dirname(database), _ALL)
    os.chmod(directory, os.stat(directory).st_mode & 0o7000 | 0o755)


def _no_access(uid: int, verb: str, path: str, bits: str) -> Failure:
    name = privileges.user_name(uid)
    return Failure(f"{name} runs the site, and cannot {verb} {path}.", f"Run: sudo setfacl -m u:{name}:{bits} {path}")
