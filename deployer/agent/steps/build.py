"""Making a release that is ready to go live. Until then it is private, and the live one is left alone."""

from __future__ import annotations

import os

from ..app import App
from ..background import meanwhile
from ..release import caches
from ..run import Run
from ..site import accounts, databases, history, open_up, shared
from ..site.paths import VIEW_CACHE, own_views
from ..web import assets
from . import go_live, migrate, prove


def upload(run: Run) -> None:
    with run.step("upload") as step:
        sent = run.trees.receive(run.context.link, run.record.id, run.previous)
        step.summary = f"{sent.files} {'file' if sent.files == 1 else 'files'}, {sent.bytes / 1000:,.0f} kB"
        step.summary += f", {sent.removed} removed" if sent.removed else ""
        prove.require_restartable_workers(run)
        link_shared(run)


def link_shared(run: Run) -> None:
    directory = run.site.release(run.record.id)
    shipped = open_up.shipped_storage(directory)
    targets = shared.link_paths(run.site, run.record.id, run.config.shared, run.history.inherited_links)
    os.makedirs(f"{directory}/{VIEW_CACHE}", exist_ok=True)
    # A service provider may query the database while the caches are built.
    if run.previous and run.context.app(run.previous).boots:
        _link_databases(run, run.context.app(run.previous), create=False)
    # Before anything is logged, so that the new files are open to both accounts.
    for uid in accounts.of_site(run.context, run.sights[-1]):
        refusal = open_up.for_writing(uid, directory, [targets[path] for path in run.config.shared], shipped)
        if refusal and not run.previous:
            raise refusal
        if refusal:  # The live release gets by without it.
            run.context.note(f"{refusal.message} {refusal.fix}")


def build(run: Run) -> None:
    context, settings = run.context, run.config.build
    with run.step("build") as step:
        env = own_views(run.site.release(run.record.id))
        env.update({"COMPOSER_AUTH": run.options.composer_auth} if run.options.composer_auth else {})
        done = run.trees.install_dependencies(run.record.id, context.php, settings.composer, env, settings.timeout)
        caches.build(run, run.record.id)
        step.summary = f"{done}; caches built"
    with context.step("trial") as step:
        app = context.app(run.record.id)  # It boots while the release is finished.
        _finish(run, app)
        go_live.prepare(run, run.record.id)
        with meanwhile(lambda: go_live.flush_release(run)), meanwhile(lambda: go_live.try_health_url(run)):
            migrate.plan(run)
            has_database = run.config.migrate.when != "never"
            app.ask("php/app:trial", database=has_database, tables=not run.pending, services=True)
        step.summary = f"Laravel {app.facts['laravel']} boots, and reaches its database, cache and queue"


def _finish(run: Run, app: App) -> None:
    release, directory = run.record.id, app.directory
    earlier = history.fallbacks(run.history.records, run.site.names(), run.previous)
    assets.carry(run.site, run.trees, earlier, release, run.config.build.assets)
    if run.record.commit and not os.path.lexists(f"{directory}/REVISION"):
        with open(f"{directory}/REVISION", "w") as revision:
            revision.write(run.record.commit + "\n")
    run.trees.seal(release)
    files = _link_databases(run, app, create=True)
    open_up.for_serving(accounts.of_site(run.context, run.sights[-1]), run.site, directory, files)


def _link_databases(run: Run, app: App, create: bool) -> list[str]:
    def is_shipped(path: str) -> bool:
        return path in (run.trees.owns(run.record.id, os.path.dirname(path)) or [])

    files = app.facts["sqlite"]
    needed = files.get(app.facts["database"]) if create else None
    return databases.link(run.site, run.record.id, app.directory, list(files.values()), needed, is_shipped)
