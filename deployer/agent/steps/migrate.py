"""The migration steps: each moment's migrations run once, on the first host."""

from __future__ import annotations

import glob
import os
import time
from contextlib import closing, nullcontext, suppress
from typing import TYPE_CHECKING, Callable, ContextManager, Iterable, Mapping, Sequence

from ...protocol.cuts import tail
from ...protocol.failure import Failure
from ...protocol.programs import log
from ..fleet import Notice
from ..php import app as php
from ..php.settings import migrations_ran
from ..release.migrations import pending
from ..release.migrations.kinds import ADDS, AFTER, BEFORE, BREAKS_BOTH, HELD, Migration
from ..run import Run
from ..site import history
from . import old_requests

if TYPE_CHECKING:
    from .migrate_watch import Batch

_BREAKS_EARLY, _STILL_RUNNING = "breaks early", "still migrating"
_UNDONE = "failed migration undone"
_UNFORESEEN: Notice[dict[str, str]] = Notice("unforeseen changes")


class MigrationFailure(Failure):
    """It tells what state the database is in, so it is reported whatever else went wrong."""


def named(migrations: Iterable[str]) -> str:
    """A first deploy may run hundreds."""
    names = list(migrations)
    return f"{len(names)} migrations, from {names[0]} to {names[-1]}" if len(names) > 10 else ", ".join(names)


def under_maintenance(migrations: Sequence[Migration]) -> list[Migration]:
    return [migration._replace(when=AFTER) for migration in migrations]


def require_rollable(migrations: Sequence[Migration]) -> None:
    for migration in migrations:
        if migration.kind == BREAKS_BOTH:
            raise Failure(
                f"{migration.name} {migration.reason}, so the two releases cannot run side by side.",
                "Deploy to every host at once, without --batch or --only. Or split it over two releases.",
            )


def plan(run: Run) -> None:
    setting, app = run.config.migrate.when, run.context.app(run.record.id)
    if setting == "never":
        return
    read = pending.reader_in(app.directory)
    run.pending = pending.arranged(None if run.is_first else app, pending.in_release(app), read, setting)
    if run.options.maintenance and not run.is_first:
        run.pending = under_maintenance(run.pending)
    if len(run.wave) < len(run.fleet.hosts) or run.context.is_partial:
        require_rollable(run.pending)


def agree(run: Run) -> None:
    """No migration runs until every host has a release that boots."""
    moments = {each.when for each in run.pending}
    moments.update(_BREAKS_EARLY for each in at(run, BEFORE) if each.kind != ADDS)
    run.migrates = {moment for posted in run.fleet.meet("built", sorted(moments)).values() for moment in posted}


def at(run: Run, moment: str) -> list[Migration]:
    return [migration for migration in run.pending if migration.when == moment]


def before_switch(run: Run) -> None:
    if _BREAKS_EARLY in run.migrates:  # The old code will not run after it, so no interruption may stop the switch.
        run.fleet.commit()
    if BEFORE in run.migrates:
        migrate(run, BEFORE)
    if run.pending and run.migrates.isdisjoint([HELD, AFTER]):
        _try_tables(run)


def after_switch(run: Run) -> None:
    """In a rolling deploy, old code serves until the last wave has switched."""
    if run.migrates.isdisjoint([HELD, AFTER]) or not (run.fleet.hosts[-1] in run.wave or is_sqlite(run)):
        return
    if AFTER in run.migrates and not _waits_for_restart(run):
        if (run.is_lowered or any(each.breaks for each in at(run, AFTER))) and HELD not in run.migrates:
            old_requests.await_or_note(run, old_requests.usual_deadline(run))
        run.meet("switched")
        migrate(run, AFTER)
    _try_tables(run)


def after_restart(run: Run) -> None:
    if _waits_for_restart(run):
        migrate(run, AFTER)


def _waits_for_restart(run: Run) -> bool:
    """After a hold, the old workers take no job. A marked backfill must not keep the queues waiting."""
    return run.migrates >= {HELD, AFTER} and run.config.migrate.when == "auto"


def _try_tables(run: Run) -> None:
    php.trial(run.context.app(run.record.id), database=True, tables=True, services=True)


def left_to_last_wave(run: Run) -> list[Migration]:
    return [] if run.fleet.hosts[-1] in run.wave else at(run, AFTER)


def is_still_running(run: Run) -> bool:
    """Whether some host stopped waiting for a migration, so that nobody knows which code fits the database."""
    return bool(run.fleet.posters(_STILL_RUNNING))


def left_applied(run: Run, release: str) -> dict[str, str | None]:
    """The migrations that ran after a release, and that it does not know."""
    later = history.migrations_after(run.history.records, release)
    known = f"{run.site.release(release)}/database/migrations"
    return {name: breaks for name, breaks in later.items() if not os.path.exists(f"{known}/{name}.php")}


def ran_without_us(run: Run, release: str) -> dict[str, str | None]:
    """Those of the live release that this one lacks, and that someone ran by hand. Nothing blocks the way back."""
    if not run.previous:
        return {}
    live, older = (_names_in(run.site.release(name)) for name in (run.previous, release))
    unrecorded = live - older - history.migrations_after(run.history.records, release).keys()
    with run.tolerating("tell which migrations have run"):
        if ran := unrecorded and unrecorded.intersection(migrations_ran(run.context.app(run.previous))):
            return pending.breaks(pending.reader_in(run.site.release(run.previous)), sorted(ran))
    return {}


def _names_in(release: str) -> set[str]:
    return {os.path.basename(path)[:-4] for path in glob.glob(f"{glob.escape(release)}/database/migrations/*.php")}


def crossed(run: Run, release: str | None) -> dict[str, str]:
    """The migrations that a failed deploy would leave that release to cope with, and that it may not."""
    if not (release and run.previous and run.release) or release == run.release or run.is_rollback:
        return {}
    coped_with = left_applied(run, run.previous)
    behind = {name: breaks for name, breaks in left_applied(run, release).items() if name not in coped_with}
    return {name: breaks for name, breaks in {**behind, **run.record.migrations}.items() if breaks}


def harm(release: str, migrations: Mapping[str, str | None]) -> str:
    strict = [name for name, breaks in migrations.items() if breaks == "requires"]
    others = [name for name, breaks in migrations.items() if breaks and name not in strict]
    risks = [f"may need what {', '.join(others)} dropped or renamed"] if others else []
    risks += [f"may leave out a column that {', '.join(strict)} made required"] if strict else []
    return f"Release {release} {', and '.join(risks)}."


def is_sqlite(run: Run) -> bool:
    facts = run.context.app(run.record.id).facts
    return facts.database in facts.sqlite


def prepared(run: Run, migrations: Sequence[Migration]) -> ContextManager[Batch | None]:
    """Ahead of their moment. One host migrates a shared database, and each its own SQLite file."""
    from .migrate_watch import Batch

    is_ours = migrations and (run.fleet.me == run.peers[0] or is_sqlite(run))
    return closing(Batch(run, migrations)) if is_ours else nullcontext()


def migrate(run: Run, moment: str, batch: Batch | None = None) -> None:
    """The first host migrates. Another runs only what it then finds missing, because its database is its own."""
    from .migrate_watch import Batch

    leader, done, migrations = run.peers[0], f"{moment} migrations", at(run, moment)
    with run.step("migrate") as step:
        # Recorded first: if we are killed meanwhile, a later rollback must know what may have run.
        run.record.migrations.update({migration.name: migration.breaks for migration in migrations})
        run.save_history()
        try:
            if run.fleet.me != leader and not run.fleet.wait(done, [leader]) and not is_sqlite(run):
                run.context.status(f"Waiting for the database to show the migrations of {leader}")
                _await(run, lambda: _are_shown(run, migrations))
            mine = migrations if run.fleet.me == leader else _unapplied(run, migrations)
            if batch or (mine and (run.fleet.me == leader or not all(each.is_skipped for each in mine))):
                _apply(run, batch or Batch(run, mine))
            run.fleet.post(done)
        except Failure:
            _record_progress(run, migrations, has_failed=True)
            raise
        if moment == HELD:  # Visitors need not wait for our records.
            run.gates.let_go()
        _record_progress(run, migrations, has_failed=False)
        names = [migration.name for migration in migrations if migration.name in run.record.migrations]
        step.summary = ", ".join(names[:3] + ["..."] * (len(names) > 3)) or "nothing is pending here"


def _unapplied(run: Run, migrations: Sequence[Migration]) -> list[Migration]:
    now = {each.name: each for each in pending.in_release(run.context.app(run.record.id))}
    return [each._replace(is_skipped=now[each.name].is_skipped) for each in migrations if each.name in now]


def _are_shown(run: Run, migrations: Sequence[Migration]) -> bool:
    run.fleet.check()
    time.sleep(0.05)
    return all(each.is_skipped for each in _unapplied(run, migrations))


def _record_progress(run: Run, migrations: Sequence[Migration], has_failed: bool) -> None:
    """If the database cannot say what ran, the history keeps them all."""
    run.record.migrations.update(run.fleet.told(_UNFORESEEN).get(run.peers[0], {}))
    with suppress(Failure):
        left = {each.name: each for each in _unapplied(run, migrations)}
        run.applied.update(
            {each.name: run.record.migrations[each.name] for each in migrations if each.name not in left}
        )
        # The one that failed may be half applied. After a success, what is left chose not to run.
        in_doubt = has_failed and {run.fleet.me, run.peers[0]}.isdisjoint(run.fleet.posters(_UNDONE))
        failed = [name for name, each in left.items() if not each.is_skipped][: int(in_doubt)]
        for name in [] if is_still_running(run) else left.keys() - failed:
            del run.record.migrations[name]


def _apply(run: Run, batch: Batch) -> None:
    with closing(batch):
        try:
            batch.start()
        except Failure:
            run.fleet.post(_UNDONE)
            raise
        try:
            _await(run, batch.has_ended)
        finally:
            if batch.unforeseen:
                run.fleet.tell(_UNFORESEEN, batch.unforeseen)
    log.debug("%s", batch.runner.output)
    if batch.runner.exit_code:
        message, fix = _describe_failure(run, batch)
        raise MigrationFailure(message, fix, tail(batch.runner.output))


def _describe_failure(run: Run, batch: Batch) -> tuple[str, str]:
    """The message and the fix. If nothing of the failed migration stays, the other hosts are told too."""
    from .migrate_watch import LOCK_FIX

    fix = "Undo by hand what it did, or make it safe to run again, then deploy the fix."
    try:
        unapplied = _unapplied(run, batch.migrations)
    except Failure:
        names = named(migration.name for migration in batch.migrations)
        return f"artisan migrate failed, and the database does not say which of these ran: {names}.", fix
    left = [each.name for each in unapplied if not each.is_skipped]
    ran = named(each.name for each in batch.migrations if each.name not in [other.name for other in unapplied])
    if not left:
        return f"artisan migrate failed after it had run these, which stay: {ran}.", fix
    before = f"These ran before it, and stay: {ran}." if ran else "None ran before it."
    # Without an account of its own end, PHP was killed or had a fatal error.
    account = batch.failure if batch.runner.exit_code == 1 else None
    failed, advice = f"Migration {left[0]} failed", "Fix it, and deploy again."
    if batch.refusal:
        failed, before, advice = (
            f"Migration {left[0]} was stopped",
            f"{batch.refusal.message} {before}",
            batch.refusal.fix,
        )
    elif account and account.is_locked:
        failed, advice = f"Migration {left[0]} could not get a lock on its table", LOCK_FIX
    if account and not account.has_lasting and not batch.migrations[0].is_schema_dump:
        run.fleet.post(_UNDONE)
        return f"{failed}, and none of its changes stays. {before}", advice
    return f"{failed}, and may be half applied: no transaction covers its changes to tables. {before}", fix


def _await(run: Run, is_done: Callable[[], bool]) -> None:
    """`is_done` takes a moment to answer."""
    deadline = time.monotonic() + run.config.migrate.timeout
    while not is_done():
        if time.monotonic() > deadline:
            run.fleet.post(_STILL_RUNNING)
            raise MigrationFailure(
                f"The migrations have not ended after {run.config.migrate.timeout:g} s. They were left running.",
                f"Follow {run.state.path('migrate.log')} on {run.peers[0]}, then deploy again.",
            )
