"""Migrations: which side of the switch each runs on, and running them once."""

from __future__ import annotations

import os
import subprocess
import time
from typing import Callable, NamedTuple, Sequence

from ..app import App
from ..commands import log, read_text, tail
from ..failure import Failure
from ..run import Run
from ..site import history


class Migration(NamedTuple):
    name: str
    path: str
    breaks: str | None  # "drops", "renames" or "marked", when old code could not live with it.


class StillMigrating(Failure):
    """The database is in a state that we have not seen."""


def pending_in(app: App) -> list[Migration]:
    return [Migration(**found) for found in app.ask("php/migrations:pending")]


def early_ones(pending: Sequence[Migration], when: str, has_old_code: bool) -> list[Migration]:
    """New code needs what is added, and old code needs what is dropped. The order of the files is kept."""
    if when == "before_switch" or (when == "auto" and not has_old_code):
        return list(pending)
    breaking = [index for index, migration in enumerate(pending) if migration.breaks]
    return list(pending[: min(breaking, default=len(pending))]) if when == "auto" else []


def warning(migration: Migration) -> str:
    risks = {
        "renames": "renames a table or column, so requests can fail on one side of the switch",
        "drops": "drops a table or column, which a job still running on old code must not need",
        "marked": "is marked to run after the switch",
    }
    return f"{migration.name} {risks[migration.breaks or '']}. A rollback will not undo it."


def plan(run: Run) -> None:
    if run.config.migrate.when != "never":
        run.pending = pending_in(run.context.app(run.record.id))
        run.early = early_ones(run.pending, run.config.migrate.when, not run.is_first)
        run.early = [] if run.options.maintenance and not run.is_first else run.early
    for migration in run.pending:
        if migration.breaks and not run.is_first:
            run.context.note(warning(migration))


def agree(run: Run) -> None:
    """No migration runs until every host has a release that boots."""
    run.migrates = any(run.fleet.meet("built", bool(run.pending)).values())


def before_switch(run: Run) -> None:
    if run.migrates:
        _migrate(run, run.early, run.fleet.hosts, "early")
        run.meet("migrated early")


def after_switch(run: Run) -> None:
    """In a rolling deploy, old code serves until the last wave has switched."""
    late = run.pending[len(run.early) :]
    if run.migrates and (run.fleet.hosts[-1] in run.wave or _is_own_database(run)):
        run.meet("switched")
        if any(migration.breaks for migration in late) and not run.is_lowered:
            time.sleep(max(0, run.switched_at + run.config.migrate.grace - time.time()))
        _migrate(run, late, run.wave, "late")


def left_applied(run: Run, release: str) -> dict[str, str | None]:
    """The migrations that ran after a release, and that it does not know."""
    later = history.migrations_after(run.history.records, release)
    known = f"{run.site.release(release)}/database/migrations"
    return {name: breaks for name, breaks in later.items() if not os.path.exists(f"{known}/{name}.php")}


def _is_own_database(run: Run) -> bool:
    facts = run.context.app(run.record.id).facts
    return facts["database"] in facts["sqlite"]


def _migrate(run: Run, batch: Sequence[Migration], hosts: Sequence[str], side: str) -> None:
    """The first of the hosts migrates, and the others see the result in the database."""
    app, leader, done = run.context.app(run.record.id), hosts[0], f"{side} migrations on {hosts[0]}"

    def unapplied() -> list[Migration]:
        names = {migration.name for migration in pending_in(app)}
        return [migration for migration in batch if migration.name in names]

    if not batch:
        run.fleet.post(done)
        return
    with run.step("migrate") as step:
        # Recorded first: if we are killed meanwhile, a later rollback must know what may have run.
        run.record.migrations.update({migration.name: migration.breaks for migration in batch})
        run.save_history()
        left = list(batch)
        try:
            if run.fleet.me == leader:
                _apply(run, batch)
                run.fleet.post(done)
            elif not run.fleet.wait(done, [leader]) and not _is_own_database(run):
                _await(run, lambda: not unapplied())
            elif _is_own_database(run) and unapplied():
                _apply(run, unapplied())
            left = []
        except Failure as failure:
            left = unapplied() if app.boots and not isinstance(failure, StillMigrating) else left
            if run.fleet.me == leader and left and not isinstance(failure, StillMigrating):
                raise _failed(batch, left, failure) from None
            raise
        finally:
            # The one that failed may be half applied.
            for migration in left[1:]:
                del run.record.migrations[migration.name]
            run.applied.update({each.name: each.breaks for each in batch if each not in left})
        if batch[-1] == run.pending[-1]:
            app.ask("php/app:trial", database=True, tables=True, services=True)
        step.summary = ", ".join(migration.name for migration in batch[:3]) + (", ..." if len(batch) > 3 else "")


def _failed(batch: Sequence[Migration], left: Sequence[Migration], cause: Failure) -> Failure:
    ran = [migration.name for migration in batch if migration not in left]
    return Failure(
        f"Migration {left[0].name} failed, and may be half applied: MySQL, MariaDB and SQLite keep each change to a "
        f"table at once. {'These ran before it, and stay: ' + ', '.join(ran) if ran else 'None ran before it'}.",
        "Undo by hand what it did, or make it safe to run again, then deploy the fix.",
        cause.detail,
    )


def _await(run: Run, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + run.config.migrate.timeout
    pause = 0.005
    while not is_done():
        if time.monotonic() > deadline:
            raise StillMigrating(
                f"The migrations have not ended after {run.config.migrate.timeout:g} s. They were left running.",
                f"Follow {run.state.path('migrate.log')} on the first host, then deploy again.",
            )
        time.sleep(pause)
        pause = min(pause * 1.2, 0.5)


def _apply(run: Run, batch: Sequence[Migration]) -> None:
    """Nothing that happens to us ends a migration: it writes to a file, and holds the lock for as long as it runs."""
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
        raise Failure(f"artisan migrate failed with exit code {child.returncode}.", "", tail(read_text(path)))
