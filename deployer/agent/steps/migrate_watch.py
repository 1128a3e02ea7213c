"""Running one batch of migrations while watching its SQL, with a backup before anything is dropped."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from functools import partial
from typing import Sequence

from ...protocol.failure import Failure
from ...protocol.programs import log
from ..php import database
from ..release.migrations import sql
from ..release.migrations.changes import DROP, EMPTY, QUERY, UNKNOWN, UNREAD, Change
from ..release.migrations.kinds import BEFORE, Migration
from ..release.migrations.runner import Failed, Runner, Statement
from ..release.migrations.schema import DROPS, RENAMES, REQUIRES, Schema
from ..run import Run
from ..site import backups

LOCK_FIX = (
    "End the long transaction or query on that table, then deploy again. `migrate.lock_wait` sets how long we try."
)


class Batch:
    def __init__(self, run: Run, migrations: Sequence[Migration]) -> None:
        self._run, self.migrations = run, list(migrations)
        directory, output = run.site.release(run.record.id), run.state.path("migrate.log")
        self.runner = Runner(run.context.php, directory, output, run.lock.descriptor, run.config.migrate.lock_wait)
        self._schema = Schema(partial(database.describe, self.runner))
        self._saved: set[tuple[str, ...]] = set()
        self._is_backed_up = False
        self._awaiting_backup: list[Change] = []
        self.unforeseen: dict[str, str] = {}
        self.refusal: Failure | None = None
        self.failure: Failed | None = None

    def close(self) -> None:
        self.runner.close()

    def back_up(self) -> None:
        """What reading has shown will go."""
        if not self._is_backed_up:
            self._is_backed_up = True
            self._save([change for migration in self.migrations for change in migration.changes])

    def require_free_tables(self) -> None:
        """Before visitors are made to wait for a migration that would itself be waiting."""
        changes = [each for one in self.migrations for each in one.changes if each.action not in (QUERY, UNREAD)]
        deadline = time.monotonic() + self._run.config.migrate.lock_wait
        for connection, tables in _by_connection(changes).items():
            while locked := database.locked(self.runner, connection, tables):
                self._run.fleet.check()
                if time.monotonic() > deadline:
                    raise Failure(
                        f"Another session keeps the table {locked} locked, so it cannot be changed.", LOCK_FIX
                    )
                self._run.context.status(f"Waiting for a lock on the table {locked}")
                time.sleep(2)

    def start(self) -> None:
        self.back_up()
        directory = self._run.site.release(self._run.record.id)
        paths = [os.path.join(directory, migration.path) for migration in self.migrations]
        dump = paths[0] if self.migrations[0].is_schema_dump else os.devnull
        self._schema.resolve(Change(QUERY))  # The tables that it finds now are those that are not new.
        self.runner.start({"--realpath": True, "--path": paths, "--schema-path": dump})

    def has_ended(self) -> bool:
        """Deals with what it says for a moment."""
        event = self.runner.event(0.05)
        if isinstance(event, Statement):
            self.runner.reply(refusal=self._refusal_of(event))
        elif event:
            self.runner.reply(again=self._may_start_over(event))
        return not event and self.runner.exit_code is not None

    def _refusal_of(self, event: Statement) -> str | None:
        log.debug("%s", event.sql)
        changes = [change._replace(connection=event.connection) for change in sql.changes(event.sql)]
        try:
            effects = [effect for change in changes for effect in self._schema.apply(change)]
            harmful = [effect for effect in effects if effect.meaning in (DROPS, RENAMES, REQUIRES)]
            emptied = [each.change for each in effects if each.change.action == EMPTY]
            losses = [*(each for each in emptied if not self._schema.is_new(each)), *(each.change for each in harmful)]
            if event.holds_locks and self._unsaved(losses):
                # pg_dump would wait for the migration's own locks. PostgreSQL undoes it all, and it starts over.
                self._awaiting_backup = losses
                return "A backup comes first."
            self._save(losses)
        except Failure as failure:
            self.refusal = failure
            return failure.message
        for effect in [effect for effect in harmful if not effect.is_absent][:1]:
            self._record(event.migration, effect.meaning, effect.breaks_both or f"drops {effect.change.name}")
        return None

    def _may_start_over(self, event: Failed) -> bool:
        losses, self._awaiting_backup, self.failure = self._awaiting_backup, [], event
        self._schema.forget_drops()
        try:
            self._save(losses)
        except Failure as failure:
            self.refusal = failure
        return bool(losses) and not self.refusal

    def _record(self, name: str, meaning: str, reason: str) -> None:
        run = self._run
        planned = next((each for each in self.migrations if each.name == name), None)
        if (
            not planned
            or planned.is_vouched_for
            or run.is_first
            or run.record.migrations.get(name) not in (None, "marked")
        ):
            return
        self.unforeseen[name] = run.record.migrations[name] = meaning
        with run.tolerating("write the history"):
            run.save_history()
        advice = " Mark such a migration `// deployer: after switch`." if planned.when == BEFORE else ""
        run.context.note(f"{name} {reason}, which reading it did not show. A rollback will not undo it.{advice}")

    def _unsaved(self, changes: Sequence[Change]) -> list[database.Source]:
        losses = [change for change in changes if change.action in (DROP, EMPTY)]
        sources = []
        for connection, tables in _by_connection(losses).items() if self._run.config.migrate.backup else ():
            # A drop with no name is watched for, unless it is of a whole database.
            names = None if UNKNOWN in tables and self.runner.has_started else tables
            source = database.source(self.runner, connection, names)
            self._run.context.secrets.append(source.password)
            known = [["", name] for name in tables] if source.tables is None else source.tables
            left = [table for table in known if (source.host, source.database, *table) not in self._saved]
            sources += [replace(source, tables=left)] if left else []
        return sources

    def _save(self, changes: Sequence[Change]) -> None:
        run = self._run
        for source in self._unsaved(changes):
            names = ", ".join(name for _, name in source.tables or ())
            run.context.status(f"Backing up {names}")
            label = f"{run.record.id}-{len(run.backups) + 1}"
            try:
                backup = backups.take(run.state.path("backups"), label, source, run.config.migrate.timeout)
            except backups.NoTool as missing:
                run.context.note(f"There is no backup of {names}: {missing.message}.")
            else:
                run.backups.append(backup)
                run.context.note(
                    f"A backup of {names} is kept for {backups.DAYS_KEPT} days. "
                    f"To load it into a scratch database, run this on {run.fleet.me}:\n{backup.load}"
                )
            self._saved.update((source.host, source.database, *table) for table in source.tables or ())


def _by_connection(changes: Sequence[Change]) -> dict[str, list[str]]:
    return {
        connection: sorted({change.table for change in changes if change.connection == connection})
        for connection in {change.connection for change in changes}
    }
