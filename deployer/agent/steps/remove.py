"""The last step: the migrations that only remove, once nothing can roll the release back."""

from __future__ import annotations

from ...protocol.failure import Failure
from ..release.migrations import pending
from ..release.migrations.kinds import LAST
from ..run import Run
from . import go_live, hold, migrate, old_requests, rehearse

_RUN_THEM = "The next deploy runs them, with a backup; so does `invoke artisan migrate --force`, with none."


def what_only_removes(run: Run) -> None:
    if LAST not in run.migrates:
        return
    from ..site.backups import NoBackup

    run.wave = run.peers = run.fleet.hosts
    run.record.status = "unproven" if run.doubts else "passed"  # Whatever becomes of this step.
    run.is_proven = True
    skipped = [each.name for each in pending.in_release(run.context.app(run.record.id)) if each.is_skipped]
    run.pending = [each for each in run.pending if each.when != LAST or each.name not in skipped]
    migrations = migrate.at(run, LAST)
    excuses = run.meet("old code has ended", _excuse(run))
    # Without the client, this host knows only of itself.
    excuse = next(
        filter(None, excuses.values()), "" if len(excuses) == len(run.peers) else "Not every host was heard from."
    )
    with migrate.prepared(run, [] if excuse else migrations) as batch:
        try:
            if batch:
                batch.back_up()
        except NoBackup as failure:
            excuse = " ".join(filter(None, [failure.message, failure.detail, failure.fix]))
        excuse = next(filter(None, run.meet("ready to remove", excuse).values()), "")
        if excuse:
            names = migrate.named(migration.name for migration in migrations)
            run.context.note(f"These migrations stay pending: {names}. {excuse} {_RUN_THEM}")
        if excuse or not any(run.meet("has removals", bool(migrations)).values()):
            return
        old_requests.note_the_unseen(run)
        migrate.migrate(run, LAST, batch)
    _check_health_again(run)


def _excuse(run: Run) -> str:
    """Why old code may still need what would go, if it may."""
    if run.doubts:
        return "The release is not proven."
    if run.context.is_partial:
        return "The hosts that --only left out may still need what they remove."
    if not old_requests.end(run, old_requests.usual_deadline(run)):
        return f"A request to release {run.previous} is still running."
    if not hold.old_work_ends(run, hold.pause_seconds(run)):
        return f"A job or a scheduled task of release {run.previous} is still running."
    return ""


def _check_health_again(run: Run) -> None:
    try:
        with run.without_hooks():
            go_live.check_health(run, is_restarted=True)
        rehearse.what_was_put_off(run)
    except Failure as failure:
        failure.message = f"After the migrations that remove: {failure.message}"
        failure.fix = "The release may still use what they dropped. Deploy a fix, or restore that from the backup."
        raise
