"""Migrations: which side of the switch each runs on, and running them once."""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import suppress
from typing import Callable, NamedTuple, Sequence

from ..app import App
from ..commands import log, read_text, tail
from ..failure import Failure
from ..run import Run
from ..site import history

_EARLY, _LATE, _BREAKS_EARLY, _STILL_RUNNING = "early", "late", "breaks early", "still migrating"
_UNDONE = "failed migration undone"
_RISKS = {
    "renames": "renames a table or column, so requests can fail on one side of the switch",
    "drops": "drops a table or column, which a job still running on old code must not need",
    "marked": "is marked to run after the switch",
}


class Migration(NamedTuple):
    name: str
    path: str
    breaks: str | None  # "drops", "renames" or "marked", when old code could not live with it.


class MigrationFailure(Failure):
    """It tells what state the database is in, so it is reported whatever else went wrong."""


def pending_in(app: App) -> list[Migration]:
    return [Migration(**found) for found in app.ask("php/migrations:pending")]


def early_ones(pending: Sequence[Migration], when: str, has_old_code: bool) -> list[Migration]:
    """New code needs what is added, and old code needs what is dropped. The order of the files is kept."""
    if when == "before_switch" or (when == "auto" and not has_old_code):
        return list(pending)
    breaking = [index for index, migration in enumerate(pending) if migration.breaks]
    return list(pending[: min(breaking, default=len(pending))]) if when == "auto" else []


def warning(migration: Migration) -> str:
    return f"{migration.name} {_RISKS[migration.breaks or '']}. A rollback will not undo it."


def plan(run: Run) -> None:
    if run.config.migrate.when != "never":
        run.pending = pending_in(run.context.app(run.record.id))
    if run.is_first or not run.options.maintenance:
        run.early = early_ones(run.pending, run.config.migrate.when, not run.is_first)
    for migration in run.pending:
        if migration.breaks and not run.is_first:
            run.context.note(warning(migration))


def agree(run: Run) -> None:
    """No migration runs until every host has a release that boots."""
    breaking = [migration for migration in run.early if migration.breaks and not run.is_first]
    sides = [side for side, batch in ((_EARLY, run.early), (_BREAKS_EARLY, breaking), (_LATE, _late(run))) if batch]
    run.migrates = {side for posted in run.fleet.meet("built", sides).values() for side in posted}


def before_switch(run: Run) -> None:
    if _BREAKS_EARLY in run.migrates:  # The old code will not run after it, so no interruption may stop the switch.
        run.fleet.commit()
    if _EARLY in run.migrates:
        _migrate(run, run.early, _EARLY)


def after_switch(run: Run) -> None:
    """In a rolling deploy, old code serves until the last wave has switched."""
    if _LATE in run.migrates and (run.fleet.hosts[-1] in run.wave or _is_sqlite(run)):
        run.meet("switched")
        if any(migration.breaks for migration in _late(run)) and not (run.is_lowered or run.is_first):
            time.sleep(run.config.migrate.grace)
        _migrate(run, _late(run), _LATE)


def left_to_last_wave(run: Run) -> list[Migration]:
    return [] if run.fleet.hosts[-1] in run.wave else _late(run)


def is_still_running(run: Run) -> bool:
    """Whether some host stopped waiting for a migration, so that nobody knows which code fits the database."""
    return bool(run.fleet.posters(_STILL_RUNNING))


def left_applied(run: Run, release: str) -> dict[str, str | None]:
    """The migrations that ran after a release, and that it does not know."""
    later = history.migrations_after(run.history.records, release)
    known = f"{run.site.release(release)}/database/migrations"
    return {name: breaks for name, breaks in later.items() if not os.path.exists(f"{known}/{name}.php")}


def crossed(run: Run) -> list[str]:
    """The drops and renames that a failed deploy has left the live release to cope with."""
    live = run.site.current()
    if not (live and run.previous and run.release) or live == run.release or run.is_rollback:
        return []
    coped_with = left_applied(run, run.previous)
    behind = {name: breaks for name, breaks in left_applied(run, live).items() if name not in coped_with}
    return [name for name, breaks in {**behind, **run.record.migrations}.items() if breaks]


def _late(run: Run) -> list[Migration]:
    return run.pending[len(run.early) :]


def _is_sqlite(run: Run) -> bool:
    facts = run.context.app(run.record.id).facts
    return facts["database"] in facts["sqlite"]


def _unapplied(run: Run, batch: Sequence[Migration]) -> list[Migration]:
    names = {migration.name for migration in pending_in(run.context.app(run.record.id))}
    return [migration for migration in batch if migration.name in names]


def _migrate(run: Run, batch: Sequence[Migration], side: str) -> None:
    """The first host migrates. Another runs only what it then finds missing, because its database is its own."""
    leader, done = run.peers[0], f"{side} migrations"
    with run.step("migrate") as step:
        # Recorded first: if we are killed meanwhile, a later rollback must know what may have run.
        run.record.migrations.update({migration.name: migration.breaks for migration in batch})
        run.save_history()
        try:
            if run.fleet.me != leader and not run.fleet.wait(done, [leader]) and not _is_sqlite(run):
                run.context.status(f"Waiting for the database to show the migrations of {leader}")
                _await(run, lambda: not _unapplied(run, batch), run.fleet.check)
            _apply(run, batch if run.fleet.me == leader else _unapplied(run, batch))
            run.fleet.post(done)
        except Failure:
            _record_progress(run, batch, has_failed=True)
            raise
        _record_progress(run, batch, has_failed=False)
        if batch and batch[-1] == run.pending[-1]:
            run.context.app(run.record.id).ask("php/app:trial", database=True, tables=True, services=True)
        names = [migration.name for migration in batch]
        step.summary = ", ".join(names[:3] + ["..."] * (len(names) > 3)) or "nothing is pending here"


def _record_progress(run: Run, batch: Sequence[Migration], has_failed: bool) -> None:
    """If the database cannot say what ran, the history keeps them all."""
    with suppress(Failure):
        left = _unapplied(run, batch)
        run.applied.update({each.name: each.breaks for each in batch if each not in left})
        # The one that failed may be half applied. After a success, what is left chose not to run.
        in_doubt = has_failed and {run.fleet.me, run.peers[0]}.isdisjoint(run.fleet.posters(_UNDONE))
        for migration in [] if is_still_running(run) else left[1:] if in_doubt else left:
            del run.record.migrations[migration.name]


def _apply(run: Run, batch: Sequence[Migration]) -> None:
    """Nothing that happens to us ends a migration: it writes to a file, and holds the lock for as long as it runs."""
    if not batch:
        return
    argv = [run.context.php, "artisan", "migrate", "--force", "--no-interaction", "--no-ansi"]
    if batch[-1] != run.pending[-1]:
        argv += ["--realpath", *(f"--path={migration.path}" for migration in batch)]
    log.debug("$ %s", " ".join(argv))
    path = run.state.path("migrate.log")
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as output:
        child = subprocess.Popen(
            argv,
            cwd=run.site.release(run.record.id),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            pass_fds=[run.lock.descriptor],
        )
    _await(run, lambda: child.poll() is not None)
    log.debug("%s", read_text(path))
    if child.returncode:
        message, fix = _describe_failure(run, batch, has_thrown=child.returncode == 1)
        raise MigrationFailure(message, fix, tail(read_text(path)))


def _describe_failure(run: Run, batch: Sequence[Migration], has_thrown: bool) -> tuple[str, str]:
    """The message and the fix. If the database undid the migration, the other hosts are told too."""
    fix = "Undo by hand what it did, or make it safe to run again, then deploy the fix."
    try:
        left = _unapplied(run, batch)
        app = run.context.app(run.record.id)
        is_undone = has_thrown and left and app.ask("php/migrations:is_atomic", path=left[0].path)
    except Failure:
        names = ", ".join(migration.name for migration in batch)
        return f"artisan migrate failed, and the database does not say which of these ran: {names}.", fix
    ran = ", ".join(migration.name for migration in batch if migration not in left)
    if not left:
        return f"artisan migrate failed after it had run these, which stay: {ran}.", fix
    before = f"These ran before it, and stay: {ran}." if ran else "None ran before it."
    if is_undone:
        run.fleet.post(_UNDONE)
        return f"Migration {left[0].name} failed, and PostgreSQL undid it. {before}", "Fix it, and deploy again."
    why = "no transaction is known to cover its changes to tables"
    return f"Migration {left[0].name} failed, and may be half applied: {why}. {before}", fix


def _await(run: Run, is_done: Callable[[], bool], on_round: Callable[[], object] = bool) -> None:
    deadline, pause = time.monotonic() + run.config.migrate.timeout, 0.005
    while not is_done():
        on_round()
        if time.monotonic() > deadline:
            run.fleet.post(_STILL_RUNNING)
            raise MigrationFailure(
                f"The migrations have not ended after {run.config.migrate.timeout:g} s. They were left running.",
                f"Follow {run.state.path('migrate.log')} on {run.peers[0]}, then deploy again.",
            )
        time.sleep(pause)
        pause = min(pause * 1.2, 0.5)
