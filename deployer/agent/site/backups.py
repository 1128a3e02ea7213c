"""Dumps of tables that a migration is about to drop from, made with the database's own tool."""

from __future__ import annotations

import gzip
import os
import re
import shlex
import time
from contextlib import suppress

from ...protocol.failure import Failure
from ...protocol.reports import Backup
from ..php.database import Source
from . import dumps
from .dumps import NoTool as NoTool

DAYS_KEPT = 14
_TURN_OFF = "`migrate.backup = false` goes on without one."


class NoBackup(Failure):
    """It should have been possible. Nothing may be dropped."""


def take(directory: str, label: str, source: Source, timeout: float) -> Backup:
    names, stem = [name for _, name in source.tables or ()], f"{directory}/{label}"
    deadline = time.monotonic() + timeout
    dumps.tool_for(source.driver)  # To have none is no refusal.

    def watch(_: float) -> None:
        if time.monotonic() > deadline:
            raise Failure(f"it took more than {timeout:g} s.", "Raise `migrate.timeout`.")

    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        dump = dumps.command(source, f"{stem}.login", source.tables or [])
        with dumps.private(f"{stem}.partial") as file:
            with gzip.GzipFile("", "wb", 1, file) as packed:
                packed.write("".join(f"{line}\n" for line in source.prelude).encode())
                dumps.run(dump, packed.write, watch, fills=directory)
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{stem}.partial", f"{stem}.sql.gz")
    except (Failure, OSError) as error:
        for ending in "partial", "login":
            with suppress(OSError):
                os.unlink(f"{stem}.{ending}")
        why = Failure.of(error)
        raise NoBackup(
            f"No backup of {', '.join(names)} could be made: {why.message}",
            f"{why.fix} {_TURN_OFF}".strip(),
            why.detail,
        ) from None
    return Backup(names, f"{stem}.sql.gz", _load_command(dump, source, stem))


def expire(directory: str) -> None:
    """Called under the site's lock, so a partial dump is a killed run's."""
    for entry in os.scandir(directory):
        if entry.name.endswith(".partial") or entry.stat().st_mtime < time.time() - DAYS_KEPT * 86400:
            os.unlink(entry.path)


def _load_command(dump: dumps.Command, source: Source, stem: str) -> str:
    unpack = f"gunzip -c {shlex.quote(stem + '.sql.gz')}"
    scratch = "scratch_" + re.sub(r"\W", "_", os.path.basename(stem))
    if source.driver == "sqlite":
        return f"(umask 077; {unpack} | sqlite3 {shlex.quote(stem + '.sqlite')})"
    if source.driver == "mysql":
        program = "mariadb" if dump.argv[0] == "mariadb-dump" else "mysql"
        words, flag = [program, f"--defaults-file={stem}.login"] if source.may_create else ["sudo", program], "-e"
    else:
        as_app = ["env", *(f"{name}={value}" for name, value in dump.env.items())]
        account = as_app if source.may_create else ["sudo", "-u", "postgres"]
        words, flag = [*account, "psql", "-q", "-v", "ON_ERROR_STOP=1"], "-c"
    client = shlex.join(words)
    return f"{client} {flag} 'create database {scratch}' && {unpack} | {client} {scratch}"
