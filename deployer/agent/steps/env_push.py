"""Replacing `.env`: the file alone, or with a release that is built against it and proven as a deploy is."""

from __future__ import annotations

from ...protocol.calls import CLIENT, Post
from ...protocol.env import EnvWritten
from ...protocol.failure import Failure
from ...protocol.releasing import Commit, Options, RunResult
from .. import sequence
from ..context import Context
from ..php import settings as php
from ..release import losses
from ..release.migrations.kinds import LAST
from ..run import Run
from ..site import env_file, shared
from ..site.env_swap import Change
from ..site.state import State
from . import build, causes, check, go_live, migrate, own_queue, prove, rehearse, settings


def write(context: Context, change: Change, force: bool, lock_wait: float) -> EnvWritten:
    lock = check.lock_in_turn(context, State(context.site.state), "env-push", lock_wait)
    try:
        env_file.heal(context, lock)
        change.stage()
        context.fleet.commit()
        change.install()
        if force:
            settings.record_acceptance(context, change.text)
    finally:
        env_file.clean_up(change.path)
        lock.release(context.note)
    return EnvWritten(change.path, change.backup, context.site.current())


def release(context: Context, options: Options, change: Change, force: bool) -> RunResult:
    run = Run(context, "env-push", options)

    def steps(run: Run) -> None:
        try:
            _go_live(run, change, force)
        except BaseException:
            if not run.has_switched:
                change.undo()
            raise

    def go_back(run: Run) -> None:
        with run.tolerating("put the previous .env back"):
            change.undo()
        sequence.go_back(run)

    try:
        return sequence.conduct(run, causes.named(steps), go_back)
    finally:
        if run.is_locked:
            env_file.clean_up(change.path)


def _go_live(run: Run, change: Change, force: bool) -> None:
    """The live release's source again, built against the new file. No migration runs."""
    live = run.history.find(run.previous)
    assert live
    change.stage()
    try:
        env_file.require(run.site)
    except Failure:  # A file that Laravel cannot read is what this push is to mend.
        change.install()
    run.fleet.on_post(Post("source", CLIENT, Commit(live.commit, live.author, live.subject, live.committed_at)))
    check.before_deploy(run)
    run.record.copy_of = live.code
    directory = run.site.release(run.record.id)
    with run.step("upload") as step:
        try:
            run.trees.clone(run.record.id, live.id)
        except Failure as failure:
            raise Failure(failure.message, "Add --file-only, then deploy.", failure.detail) from None
        prove.require_restartable_workers(run)
        build.link_shared(run)
        shared.link(directory, ".env", change.path if change.is_installed else change.staged)
        step.summary = f"a copy of {live.id}, with the new .env"
    run.options.skip_rehearsal = force
    build.build(run)
    migrate.agree(run)
    _require_migrated(run, live.id)
    own_queue.require(run, force, "--force")
    if not force:
        _require_no_loss(run, live.id)
        rehearse.code(run)
        rehearse.pages_and_worker(run)
    change.install()
    shared.link(directory, ".env", change.path)
    if change.backup:
        run.context.note(f"The previous .env is kept as {change.backup}.")
    go_live.switch(run, run.record.id)
    go_live.check_health(run)
    rehearse.what_is_left(run)
    prove.restart_and_prove(run, run.record.id)
    own_queue.claim(run)


def _require_migrated(run: Run, live: str) -> None:
    """What is pending for the live release as well, such as a removal that was put off, is not the new file's doing."""
    lacking = {migration.name for migration in run.pending}
    try:
        lacking &= set(php.migrations_ran(run.context.app(live)) if lacking else [])
    except Failure:  # This push may be what mends its connection.
        lacking = {migration.name for migration in run.pending if migration.when != LAST}
    if lacking:
        raise Failure(
            f"With the new .env, the database lacks {len(lacking)} of the app's migrations.",
            "Check the DB_ settings. To move to that database, add --file-only, then deploy.",
        )


def _require_no_loss(run: Run, live: str) -> None:
    context, feeds = run.context, losses.fleet_feeds(run.context, run.observations[-1])
    old, new = context.app(live), context.app(run.record.id)
    lost = losses.find(context, old, new, feeds) or losses.of_default_queue(old, new)
    if lost:
        raise settings.refusal(lost, "If you mean it, add --force.")
