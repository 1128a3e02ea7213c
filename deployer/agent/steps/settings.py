"""The settings that a release runs with: today's `.env`, unless that would lose something or break the way back."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager, suppress
from typing import Iterator, Sequence

from ...protocol import envfile
from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ..app import App
from ..context import Context
from ..php import app as php_app
from ..php import settings as php
from ..release import afresh, caches, losses, recache
from ..run import Run
from ..site import databases, env_file
from ..site.history import History
from ..site.state import State

_ACCEPT = "If you mean it, add --accept-settings."


def require_accepted(run: Run) -> None:
    """After the build, and before any migration."""
    context, new = run.context, run.context.app(run.record.id)
    feeds = losses.fleet_feeds(context, run.observations[-1])
    _require_read_whole(context, new)
    if not run.previous:
        return
    lost = losses.find(context, context.app(run.previous), new, feeds)
    if lost and _was_accepted_by_push(context):  # What the new code changes on top of that file still counts.
        with afresh.booted(context, run.previous) as (accepted, _):
            lost = losses.find(context, accepted, new, feeds)
    _require_none(context, lost, run.options.accept_settings)


def foretell(context: Context, history: History, is_accepted: bool) -> None:
    """For `plan`: raise what a deploy would, as far as `.env` is the cause. Only a build shows the new config."""
    feeds = losses.fleet_feeds(context, context.census.look())
    if history.is_damaged:
        context.note(f"{State(context.site.state).damage('history')} The next deploy or rollback sets it aside.")
    if env_file.is_unproven(context.site):
        context.note(env_file.UNPROVEN)
        return
    live, today = context.site.current(), context.site.env_file()
    if live and today and not caches.is_built_from(context.site.release(live), today):
        with afresh.booted(context, live) as (app, _):
            if app.boots:
                _require_read_whole(context, app)
            if app.boots and not _was_accepted_by_push(context):
                _require_none(context, losses.find(context, context.app(live), app, feeds), is_accepted)


def record_acceptance(context: Context, text: str) -> None:
    """For a file that was pushed by force, and takes effect later. It lapses when another release goes live."""
    accepted = {"settings": envfile.digest(text), "live": context.site.current()}
    State(context.site.state).write("accepted", accepted, 0o600)


def _was_accepted_by_push(context: Context) -> bool:
    with suppress(PermissionError):
        accepted = State(context.site.state).read("accepted") or {}
        today = caches.digest_of(context.site.env_file() or "")
        return (accepted.get("settings"), accepted.get("live")) == (today, context.site.current())
    return False


def _require_none(context: Context, lost: Sequence[Failure], is_accepted: bool) -> None:
    if lost and not is_accepted:
        raise refusal(lost, _ACCEPT)
    for loss in lost:
        context.note(f"Accepted: {loss.message}")


def refusal(lost: Sequence[Failure], way_out: str) -> Failure:
    fixes = dict.fromkeys(loss.fix for loss in lost)
    detail = "\n".join(loss.detail for loss in lost if loss.detail)
    return Failure("\n".join(loss.message for loss in lost), "\n".join([*fixes, way_out]), detail)


def _require_read_whole(context: Context, app: App) -> None:
    """Whether a lone quote in a comment hides the lines after it depends on the release's version of phpdotenv."""
    path, live = f"{app.directory}/.env", context.site.current()
    text = read_text(path)
    lines = envfile.open_comments(text)
    found = php.names(app) if lines else []
    ignored = [name for name, value in envfile.values(text).items() if lines and value and name not in found]
    if ignored:
        message = f".env, line {lines[0]}: after the lone quote in that comment, Laravel ignores {', '.join(ignored)}."
        if not (live and caches.is_built_from(context.site.release(live), path)):
            raise Failure(message, "Remove the quote.")
        context.note(message)


def before_going_back(run: Run, release: str) -> None:
    """Before a failed deploy returns to that release."""
    _give_todays(run, release)
    for loss in _jobs_left_behind(run, release):
        run.context.note(f"{loss.message} {loss.fix}")


def before_rollback(run: Run, release: str) -> None:
    _give_todays(run, release)
    run.doubts += _jobs_left_behind(run, release)


def _jobs_left_behind(run: Run, release: str) -> list[Failure]:
    """They stop no way back, but are named. The live release is asked only if its config can differ."""
    context, live = run.context, run.site.current()
    with run.tolerating("look for jobs that stay behind"):
        if live and _config_of(run.site.release(live)) != _config_of(run.site.release(release)):
            fix = f"They run again once the settings of {live} are live."
            lost = _losses_here(run, context.app(live), context.app(release))
            return [Failure(loss.message, fix, loss.detail) for loss in lost if not isinstance(loss, losses.NewKey)]
    return []


def _losses_here(run: Run, live: App, new: App) -> list[Failure]:
    """The way back waits for no other host."""
    return losses.find(run.context, live, new, lambda: losses.feeds_in(run.observations[-1])) if new.boots else []


def _config_of(directory: str) -> list[str | None]:
    return [
        caches.labelled(directory),
        *(read_text(f"{directory}/config/{name}.php") for name in ("queue", "database")),
    ]


def _give_todays(run: Run, release: str) -> None:
    """Put an earlier release on today's `.env`, or else on what the site runs with. Nothing blocks the way back."""
    site, directory = run.site, run.site.release(release)
    today, own = site.env_file(), f"{directory}/.env"
    if not today or site.release_of(today):  # The live release has a file of its own, which no other reads.
        today = os.path.realpath(own)
    if not os.path.exists(today) or (os.path.realpath(own) == today and caches.is_built_from(directory, today)):
        return
    if release == run.previous:  # It was serving a moment ago, and the new file may be the very thing that failed.
        if caches.labelled(directory):
            run.context.note(f"Release {release} keeps the settings that it was serving with. .env has changed since.")
        return
    try:
        _rebuild(run, release, today, is_for_good=True)
    except Exception as error:
        why = Failure.of(error)
        if _give_running_settings(run, release):
            run.context.note(f"Release {release} gets the settings that the site ran with, not today's. {why.message}")
        else:
            message = f"Release {release} keeps the settings that it was built with, not today's. {why.message}"
            run.doubts.append(Failure(message, "Mend that, then run `invoke env-push` or deploy.", why.detail))


def _give_running_settings(run: Run, release: str) -> bool:
    directory, running = run.site.release(release), run.previous and caches.env_copy(run.site.release(run.previous))
    if not running or not caches.is_config_cached(directory):
        return False
    try:
        if not caches.is_built_from(directory, running):
            _rebuild(run, release, running, is_for_good=False)
    except Exception:
        return False
    return True


def _rebuild(run: Run, release: str, source: str, is_for_good: bool) -> None:
    context, directory = run.context, run.site.release(release)
    with open(source, "rb") as file:  # Laravel would take an unreadable file for none.
        settings = file.read().decode(errors="replace")
    is_proven = bool(run.previous and caches.is_built_from(run.site.release(run.previous), source))
    envfile.parse(settings)
    with _linked(run, f"{directory}/.env", source, is_for_good), afresh.booted(context, release) as (app, scratch):
        databases.link(run.site, release, directory, list(app.facts.sqlite.values()), None, lambda _: True)
        if not is_proven:
            _require_fit(run, app)
        changed = recache.replace(run, app, scratch) if caches.is_config_cached(directory) else []
    context.close_app(release)
    if not changed:
        return
    context.note(f"The caches of {release} were rebuilt, since the settings have changed.")
    stale = "may still have the old settings of that release"
    uses_fpm = "web" in context.host.roles and not run.is_octane
    if uses_fpm and context.serves_web and not recache.forget(run, release, changed):
        run.doubts.append(Failure(f"PHP could not be reached, and OPcache {stale}.", "Reload PHP-FPM."))
        return
    if uses_fpm and not context.serves_web:
        context.note(f"With the health check off, OPcache {stale}. Reload PHP-FPM if it does not validate timestamps.")
    workers = context.census.look().under(run.config.workers.mode).workers
    lingering = [str(worker.process.pid) for worker in workers if worker.release == release]
    if lingering:
        run.doubts.append(Failure(f"Pid {', '.join(lingering)} never left {release}, and {stale}.", "Restart it."))
    with run.tolerating("label the rebuilt cache"):
        recache.settle(directory, settings)


def _require_fit(run: Run, app: App) -> None:
    """For a file that no release has run with: one that was edited by hand, or pushed with --file-only."""
    context, has_database = run.context, run.config.migrate.when != "never"
    if run.is_going_back:
        raise Failure("The only release that has run with that .env failed.")
    if has_database and not php.is_migrated(app):
        raise Failure("The database that .env names has not been migrated.")
    php_app.trial(app, database=has_database, tables=True, services=True)
    if run.previous and not _was_accepted_by_push(context):
        with afresh.booted(context, run.previous) as (edited, _):
            lost = _losses_here(run, context.app(run.previous), edited if edited.boots else app)
        # The settings that the site ran with are no better if their queue is dead. The rollback names that later.
        lost = [loss for loss in lost if not isinstance(loss, losses.Uncounted)]
        if lost:
            raise refusal(lost, "")


@contextmanager
def _linked(run: Run, own: str, source: str, is_for_good: bool) -> Iterator[None]:
    """Have a release's `.env` lead to `source`. Another tool's release may have a copy there, which is kept."""
    if os.path.realpath(own) == source:
        yield
        return
    aside = f"{own}.unlinked" if os.path.islink(own) else f"{own}.before-rollback"
    with ExitStack() as undo:
        if os.path.lexists(own):
            os.rename(own, aside)
            undo.callback(os.rename, aside, own)
        run.state.even_when_full(lambda: os.symlink(source, own))
        yield
        if is_for_good:
            undo.pop_all()
            if os.path.islink(aside):
                os.unlink(aside)
