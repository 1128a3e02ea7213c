"""Making a release that is ready to go live. Until then it is private, and the live one is left alone."""

from __future__ import annotations

import os
import re

from ...protocol.releasing import Options
from .. import hooks
from ..app import App, start_ahead
from ..background import meanwhile
from ..context import Context
from ..php import app as php
from ..release import caches
from ..release.tree import composer, disk
from ..release.tree.program import Composer, ask_version_early
from ..release.tree.store import Trees
from ..run import Run
from ..site import accounts, databases, history, open_up, other_tools
from ..site.paths import VIEW_CACHE, own_views
from ..web import assets
from . import edit_guard, files, go_live, migrate, prove, rehearse, servers

_CLEARS_CACHE = re.compile(r"\b(cache:(clear|forget)|optimize:clear)\b")


def read_ahead(context: Context) -> None:
    Trees(context.site.releases, context.site.state).read_ahead()


def unpack_ahead(context: Context, documents: dict[str, str], options: Options) -> None:
    """It goes on in the background, and `build` takes it up."""
    from ..release.tree.ahead import Ahead

    site, settings = context.site, context.config.build
    if site.current() or not site.env_file():
        return
    other_tools.require_release_layout(site)
    context.secrets.extend(options.secrets)
    root = Trees(site.releases, site.state).place_for_ahead()
    context.afterwards.append(lambda: disk.remove(root))
    program = Composer(root, context.php, settings.composer, _composer_auth(options), settings.timeout)
    context.ahead = Ahead(root, documents, program)
    context.afterwards.insert(0, context.ahead.wait)


def _composer_auth(options: Options) -> dict[str, str]:
    return {"COMPOSER_AUTH": options.composer_auth} if options.composer_auth else {}


def upload(run: Run) -> None:
    with run.step("upload") as step:
        sent = run.trees.receive(run.context.link, run.record.id, run.previous, lambda: _start_php(run))
        step.summary = f"{sent.files} {'file' if sent.files == 1 else 'files'}, {sent.bytes / 1000:,.0f} kB"
        step.summary += f", {sent.removed} removed" if sent.removed else ""
        prove.require_restartable_workers(run)
        link_shared(run)


def _start_php(run: Run) -> None:
    """While the client's answer is on its way, unless a hook may yet change PHP."""
    if hooks.moments(run).isdisjoint(["after upload", "before build", "after build"]):
        php, directory = run.context.php, run.site.release(run.record.id)
        ask_version_early(php)
        start_ahead(php, directory, caches.builder_env(run, run.record.id))
        rehearse.get_ahead(run)
        start_ahead(php, directory)


def link_shared(run: Run) -> None:
    directory = run.site.release(run.record.id)
    shipped = open_up.shipped_storage(directory)
    targets = files.link_shared(run)
    os.makedirs(f"{directory}/{VIEW_CACHE}", exist_ok=True)
    # A service provider may query the database while the caches are built.
    if run.previous and run.context.app(run.previous).boots:
        _link_databases(run, run.context.app(run.previous), create=False)
    # Before anything is logged, so that the new files are open to both accounts.
    for uid in accounts.of_site(run.context, run.observations[-1]):
        refusal = open_up.for_writing(uid, directory, [targets[path] for path in run.config.shared], shipped)
        if refusal and not run.previous:
            raise refusal
        if refusal:  # The live release gets by without it.
            run.context.note(f"{refusal.message} {refusal.fix}")


def build(run: Run) -> None:
    context, settings = run.context, run.config.build
    with run.step("build") as step:
        env = {**own_views(run.site.release(run.record.id)), **_composer_auth(run.options)}
        done = run.trees.install_dependencies(
            run.record.id, context.php, settings.composer, env, settings.timeout, settings.reuse, context.ahead
        )
        if run.preloaders:
            run.trees.rename_autoloader(run.record.id)
        rehearse.prepare(run)
        _say_who_clears_the_cache(run)
        caches.build(run, run.record.id)
        step.summary = f"{done}; caches built"
    with context.step("trial") as step:
        app = context.app(run.record.id)  # It boots while the release is finished.
        rehearse.boot(run)
        _finish(run, app)
        servers.require_movable(run)
        go_live.prepare(run, run.record.id)
        rehearse.begin(run)
        with meanwhile(lambda: go_live.flush_release(run)), meanwhile(lambda: go_live.try_health_url(run)):
            migrate.plan(run)
            rehearse.go_ahead(run)
            has_database = run.config.migrate.when != "never"
            php.trial(app, database=has_database, tables=not run.pending, services=True)
        step.summary = f"Laravel {app.facts.laravel} boots, and reaches its database, cache and queue"


def _say_who_clears_the_cache(run: Run) -> None:
    script = _CLEARS_CACHE.search(composer.own_scripts(run.site.release(run.record.id)))
    if script and "vendor/autoload.php" not in run.trees.source(run.record.id):
        run.context.note(
            f"Composer's scripts ran on a stand-in cache, so their {script[0]} left the live one alone. "
            "Hooks keep the real cache."
        )
    for number, hook in enumerate(run.config.hooks):
        found = None if hook.local else _CLEARS_CACHE.search(hook.run)
        if found and "forget" not in found[0]:
            run.context.note(
                f"Hooks keep the real cache: {found[0]} in hooks[{number}] empties the live one, "
                "and on Redis all else in its database."
            )


def _finish(run: Run, app: App) -> None:
    release, directory = run.record.id, app.directory
    earlier = history.fallbacks(run.history.records, run.site.names(), run.previous)
    assets.carry(run.site, run.trees, earlier, release, run.config.build.assets)
    if run.previous and run.earlier_waves:  # Their new pages will ask this host for assets before it has switched.
        with run.tolerating("give the live release the new assets"):
            assets.carry(run.site, run.trees, [release], run.previous, run.config.build.assets)
    if run.record.commit and not os.path.lexists(f"{directory}/REVISION"):
        with open(f"{directory}/REVISION", "w") as revision:
            revision.write(run.record.commit + "\n")
    run.trees.seal(release)
    edit_guard.require_no_edits(run)  # As late as the boot allows, since the app may be editing all the while.
    sqlite_files, uids = _link_databases(run, app, create=True), accounts.of_site(run.context, run.observations[-1])
    open_up.for_serving(uids, run.site, directory, sqlite_files)
    files.carry_forward(run, uids)


def _link_databases(run: Run, app: App, create: bool) -> list[str]:
    def is_shipped(path: str) -> bool:
        return path in (run.trees.owns(run.record.id, os.path.dirname(path)) or [])

    named = app.facts.sqlite
    needed = named.get(app.facts.database) if create else None
    return databases.link(run.site, run.record.id, app.directory, list(named.values()), needed, is_shipped)
