"""The migrations that a release has yet to run."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Callable, Sequence

from ....protocol.failure import Failure
from ...app import App
from ...php import migrations as php
from .kinds import AFTER, BEFORE, Migration

if TYPE_CHECKING:
    from ...php.database import Database

LARGEST_READ = 5 << 20
Read = Callable[[str], "str | None"]


def reader_in(directory: str) -> Read:
    def read(path: str) -> str | None:
        with suppress(OSError, ValueError), open(os.path.join(directory, path), "rb") as file:
            content = file.read(LARGEST_READ + 1)
            return content.decode(errors="replace") if len(content) <= LARGEST_READ else None
        return None

    return read


def listed(app: App, status: php.Status) -> list[Migration]:
    return [Migration(each.name, _from_top(app, each.path), each.is_skipped) for each in status.pending]


def _from_top(app: App, path: str) -> str:
    return os.path.relpath(path, app.directory) if path.startswith(f"{app.directory}/") else path


def in_release(app: App) -> list[Migration]:
    status = php.status(app)
    return with_schema_dump(
        app, status, listed(app, status), lambda path: os.path.isfile(os.path.join(app.directory, path))
    )


def with_schema_dump(
    app: App, status: php.Status, pending: list[Migration], exists: Callable[[str], bool]
) -> list[Migration]:
    """Laravel loads a squashed schema whenever no migration is on record, and the dump drops each table first."""
    paths = [_from_top(app, f"{status.dump}.{ending}") for ending in ("dump", "sql")]
    dump = None if status.ran else next(filter(exists, paths), None)
    if not dump:
        return pending
    found = _describe(app, "")
    tables = sorted(set(found.tables) - {f"{found.prefix}{status.table}".lower()})
    if not tables:
        return [
            Migration(os.path.basename(dump), dump, reason="is the squashed schema, and the database is empty"),
            *pending,
        ]
    if pending:
        raise Failure(
            f"The database has tables ({', '.join(tables[:3])}{', ...' * (len(tables) > 3)}) but no record of any "
            f"migration, so artisan migrate would load {dump} over them.",
            f"Check the DB_ settings. If they are right, restore the `{status.table}` table, or empty the database.",
        )
    return []


def arranged(app: App | None, pending: Sequence[Migration], read: Read, setting: str) -> list[Migration]:
    """With their kinds and moments. Without an `app`, there is no live release that they could hurt."""
    while pending and pending[0].is_skipped:  # Nothing runs before it that could change its mind.
        pending = pending[1:]
    if not (app and pending) or pending[0].is_schema_dump:
        when = AFTER if setting == AFTER else BEFORE
        return [each._replace(when=when, reason=each.reason or "no live release uses these tables") for each in pending]
    from . import order
    from .reading import Reader
    from .schema import Schema

    reader = Reader(read)
    schema = Schema(lambda connection: _describe(app, connection))
    return order.arrange(pending, [reader(each.path) for each in pending], schema, setting)


def breaks(read: Read, names: Sequence[str]) -> dict[str, str | None]:
    """How each may break older code, now that it has run."""
    from . import order
    from .reading import Reader

    reader = Reader(read)
    return {name: order.breaks_at_worst(reader(f"database/migrations/{name}.php")) for name in names}


def _describe(app: App, connection: str) -> Database:
    from ...php import database

    try:
        return database.describe(app, connection)
    except Failure:
        if not connection:
            raise
        return database.Database(connection)  # The migration may be about to configure it.
