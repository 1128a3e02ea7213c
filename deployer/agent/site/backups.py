"""Dumps of tables that a migration is about to drop from, made with the database's own tool."""

from __future__ import annotations

import gzip
import os
import re
import select
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO, Mapping, NamedTuple

from ...protocol.cuts import tail
from ...protocol.failure import Failure
from ...protocol.programs import log
from ...protocol.reports import Backup
from ..php.database import Source

DAYS_KEPT = 14
# A dump stops when it has used half of the room that it found, unless it leaves this much.
_AMPLE_BYTES = 2 << 30
_TOOLS = {"sqlite": ("sqlite3",), "mysql": ("mariadb-dump", "mysqldump"), "pgsql": ("pg_dump",)}
_TURN_OFF = "`migrate.backup = false` goes on without one."


class NoBackup(Failure):
    """It should have been possible. Nothing may be dropped."""


class NoTool(Failure):
    pass


class _Commands(NamedTuple):
    dump: list[str]
    load: str
    login: str = ""  # The content of a file that keeps the password out of argv.
    env: Mapping[str, str] = {}


def take(directory: str, label: str, source: Source, timeout: float) -> Backup:
    tools = _TOOLS.get(source.driver, (f"dump tool that we know for {source.driver}",))
    tool = next(filter(shutil.which, tools), None)
    if not tool:
        raise NoTool(f"this server has no {' or '.join(tools)}")
    names = [name for _, name in source.tables or ()]
    stem = f"{directory}/{label}"
    commands = {"sqlite": _sqlite, "mysql": _mysql, "pgsql": _pgsql}[source.driver](tool, source, stem)
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        if commands.login:
            with _private(f"{stem}.login") as login:
                login.write(commands.login.encode())
        with _private(f"{stem}.partial") as file:
            _dump(commands, source, file, timeout)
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
    return Backup(names, f"{stem}.sql.gz", commands.load)


def expire(directory: str) -> None:
    """Called under the site's lock, so a partial dump is a killed run's."""
    for entry in os.scandir(directory):
        if entry.name.endswith(".partial") or entry.stat().st_mtime < time.time() - DAYS_KEPT * 86400:
            os.unlink(entry.path)


def _private(path: str) -> IO[bytes]:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")


def _dump(commands: _Commands, source: Source, file: IO[bytes], timeout: float) -> None:
    def room() -> int:
        space = os.fstatvfs(file.fileno())
        return space.f_bavail * space.f_frsize

    log.debug("$ %s", shlex.join(commands.dump))
    found, deadline, end = room(), time.monotonic() + timeout, b""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "MYSQL_"))}
    with tempfile.TemporaryFile() as errors, gzip.GzipFile("", "wb", 1, file) as packed:
        packed.write("".join(f"{line}\n" for line in source.prelude).encode())
        child = subprocess.Popen(
            commands.dump, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, env={**env, **commands.env}
        )
        assert child.stdout
        try:
            while select.select([child.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                chunk = os.read(child.stdout.fileno(), 1 << 16)
                if not chunk:
                    break
                packed.write(chunk)
                end = (end + chunk)[-100:]
                if room() < min(found // 2, _AMPLE_BYTES):
                    raise Failure(
                        f"it needs more than half of the {found / 1e6:,.1f} MB that are free.", "Free some space."
                    )
            else:
                raise Failure(f"it took more than {timeout:g} s.", "Raise `migrate.timeout`.")
            # sqlite3 exits 0 whatever it met.
            if child.wait() or (source.driver == "sqlite" and not end.rstrip().endswith(b"COMMIT;")):
                errors.seek(0)
                raise Failure(
                    f"{commands.dump[0]} failed.", "Fix what it reports.", tail(errors.read().decode(errors="replace"))
                )
        finally:
            child.kill()
            child.communicate()


def _unpack(stem: str) -> str:
    return f"gunzip -c {shlex.quote(stem + '.sql.gz')}"


def _scratch(stem: str) -> str:
    return "scratch_" + re.sub(r"\W", "_", os.path.basename(stem))


def _sqlite(tool: str, source: Source, stem: str) -> _Commands:
    patterns = ['"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"' for _, name in source.tables or ()]
    dump = [tool, "-init", os.devnull, "-bail", source.database, ".timeout 10000", f".dump {' '.join(patterns)}"]
    return _Commands(dump, f"(umask 077; {_unpack(stem)} | sqlite3 {shlex.quote(stem + '.sqlite')})")


def _mysql(tool: str, source: Source, stem: str) -> _Commands:
    place = {"socket": source.unix_socket} if source.unix_socket else {"host": source.host, "port": source.port}
    settings = {**place, "user": source.username, "password": source.password}
    settings.update({"ssl-ca": source.sslrootcert, "ssl-cert": source.sslcert, "ssl-key": source.sslkey})
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n"}
    lines = ["[client]", *(f'{name}="{value.translate(escapes)}"' for name, value in settings.items() if value)]
    if not source.sslrootcert:  # Nor does PHP check the certificate then.
        lines.append("loose-ssl-verify-server-cert=0")
    lines += ["[mysqldump]", "loose-set-gtid-purged=OFF", "loose-column-statistics=0", ""]
    login = f"--defaults-file={stem}.login"
    options = ["--single-transaction", "--no-tablespaces", "--hex-blob", "--skip-triggers", "--skip-add-drop-table"]
    dump = [tool, login, *options, "--", source.database, *(name for _, name in source.tables or ())]
    client = "mariadb" if tool == "mariadb-dump" else "mysql"
    client = shlex.join([client, login] if source.may_create else ["sudo", client])
    load = f"{client} -e 'create database {_scratch(stem)}' && {_unpack(stem)} | {client} {_scratch(stem)}"
    return _Commands(dump, load, "\n".join(lines))


def _pgsql(tool: str, source: Source, stem: str) -> _Commands:
    env = {"PGPASSFILE": f"{stem}.login", "PGHOST": source.host, "PGPORT": source.port, "PGUSER": source.username}
    env.update({f"PG{name.upper()}": getattr(source, name) for name in ("sslmode", "sslrootcert", "sslcert", "sslkey")})
    env = {name: value for name, value in {**env, "PGDATABASE": source.database}.items() if value}
    tables = [".".join('"' + part.replace('"', '""') + '"' for part in table) for table in source.tables or ()]
    # Without keys and triggers, which would need other tables.
    options = ["--no-password", "--no-owner", "--no-privileges", "--section=pre-data", "--section=data"]
    dump = [tool, *options, "--lock-wait-timeout=15s", *(f"--table={table}" for table in tables)]
    as_app = ["env", *(f"{name}={value}" for name, value in env.items())]
    client = shlex.join(
        [*(as_app if source.may_create else ["sudo", "-u", "postgres"]), "psql", "-q", "-v", "ON_ERROR_STOP=1"]
    )
    load = f"{client} -c 'create database {_scratch(stem)}' && {_unpack(stem)} | {client} {_scratch(stem)}"
    return _Commands(dump, load, "*:*:*:*:" + re.sub(r"[:\\]", r"\\\g<0>", source.password) + "\n", env)
