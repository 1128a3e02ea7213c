"""Sending a whole database to the client. It takes no lock, and leaves nothing on the server."""

from __future__ import annotations

import hashlib
import os
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Callable

from ...protocol.dump import DumpDatabase, Dumped
from ...protocol.failure import Failure
from ..context import Context
from ..php import database as php
from ..site import dumps
from . import answers

_SILENT_SECONDS = 3600
_GZIP = 31


@answers(DumpDatabase)
def dump(context: Context, request: DumpDatabase) -> Dumped:
    app = context.app(context.live())
    source = php.source(app, request.connection, None)
    context.secrets.append(source.password)
    loose = php.without_transactions(app, request.connection)
    if loose:
        context.note(f"{', '.join(loose)}: the engine has no transactions, so these may be of a later moment.")
    context.close_app(context.live())
    packer, digest, size = zlib.compressobj(3, wbits=_GZIP), hashlib.sha256(), 0

    def send(packed: bytes) -> None:
        nonlocal size
        if packed:
            digest.update(packed)
            size += len(packed)
            context.link.send(None, packed)

    try:
        _dump(context, source, lambda chunk: send(packer.compress(chunk)))
    except Failure as why:
        fix = "Install it there: Debian and Ubuntu have sqlite3, mariadb-client and postgresql-client."
        raise Failure(f"No dump could be made: {why.message.rstrip('.')}.", why.fix or fix, why.detail) from None
    send(packer.flush())
    context.link.send(None)
    return Dumped(source.driver, source.database, len(source.tables or ()), size, digest.hexdigest())


def _dump(context: Context, source: php.Source, write: Callable[[bytes], None]) -> None:
    def watch(silent: float) -> None:
        if context.link.lost or silent > _SILENT_SECONDS:
            raise Failure("the database gave nothing for an hour.", "Look for a session that holds a lock.")

    # Among the backups, so that what a killed run leaves expires with them.
    directory = f"{context.site.state}/backups"
    os.makedirs(context.site.state, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)
    scratch = f"{directory}/db-dump-{os.getpid()}"
    try:
        if source.driver == "sqlite":  # A reader blocks every writer, so they must not wait for the download.
            dumps.private(scratch).close()
            statement = "vacuum into '" + scratch.replace("'", "''") + "'"
            dumps.run(dumps.Command(dumps.sqlite(source.database, statement)), len, watch, fills=directory)
            source = replace(source, database=scratch)
        dumps.run(dumps.command(source, scratch, []), write, watch)
    finally:
        with suppress(OSError):
            os.unlink(scratch)
