"""Running a database's own dump tool, for a migration's backup and for `db-dump`."""

from __future__ import annotations

import os
import re
import select
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO, Callable, Mapping, NamedTuple

from ...protocol.cuts import tail
from ...protocol.failure import Failure
from ...protocol.programs import log
from ..php.database import Source

# A dump stops when it has used half of the room that it found, unless it leaves this much.
_AMPLE_BYTES = 2 << 30
_LOOK_SECONDS = 0.2
_TOOLS = {"sqlite": ("sqlite3",), "mysql": ("mariadb-dump", "mysqldump"), "pgsql": ("pg_dump",)}


class NoTool(Failure):
    pass


class Command(NamedTuple):
    argv: list[str]
    env: Mapping[str, str] = {}
    last_words: bytes = b""  # How a whole dump ends, for a tool that exits 0 whatever it met.


def tool_for(driver: str) -> str:
    tools = _TOOLS.get(driver, (f"dump tool that we know for {driver}",))
    tool = next(filter(shutil.which, tools), None)
    if not tool:
        raise NoTool(f"this server has no {' or '.join(tools)}")
    return tool


def command(source: Source, login: str, tables: list[list[str]]) -> Command:
    """Those tables without what would need others, or else the whole database. A password is written to `login`."""
    tool = tool_for(source.driver)
    if source.driver == "sqlite":
        patterns = ['"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"' for _, name in tables]
        return Command(sqlite(source.database, f".dump {' '.join(patterns)}"), last_words=b"COMMIT;")
    dump, secret = (_mysql if source.driver == "mysql" else _pgsql)(tool, source, login, tables)
    with private(login) as file:
        file.write(secret.encode())
    return dump


def private(path: str) -> IO[bytes]:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")


def _room(directory: str) -> int:
    space = os.statvfs(directory)
    return space.f_bavail * space.f_frsize


def run(dump: Command, write: Callable[[bytes], object], watch: Callable[[float], None], fills: str = "") -> None:
    """`watch` gets the seconds since the last output, after each piece and five times a second. It raises to stop.

    `fills` is the directory in which a file grows meanwhile.
    """
    free = _room(fills) if fills else 0
    log.debug("$ %s", shlex.join(dump.argv))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "MYSQL_"))}
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            dump.argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, env={**env, **dump.env}
        )
        assert child.stdout
        heard, end, is_open = time.monotonic(), b"", True
        try:
            while is_open or child.poll() is None:
                if not is_open:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_LOOK_SECONDS)
                elif select.select([child.stdout], [], [], _LOOK_SECONDS)[0]:
                    chunk = os.read(child.stdout.fileno(), 1 << 16)
                    write(chunk)
                    heard, end, is_open = time.monotonic(), (end + chunk)[-100:], bool(chunk)
                if fills and _room(fills) < min(free // 2, _AMPLE_BYTES):
                    message = f"it needs more than half of the {free / 1e6:,.1f} MB that are free."
                    raise Failure(message, "Free some space.")
                watch(time.monotonic() - heard)
        finally:
            child.kill()
            child.stdout.close()
            with suppress(subprocess.TimeoutExpired):  # One that hangs on a dead disk cannot be killed.
                child.wait(5)
        if child.returncode or not end.rstrip().endswith(dump.last_words):
            errors.seek(0)
            said = tail(errors.read().decode(errors="replace"))
            raise Failure(f"{dump.argv[0]} failed.", "Fix what it reports.", said)


def sqlite(database: str, statement: str) -> list[str]:
    return [tool_for("sqlite"), "-init", os.devnull, "-bail", database, ".timeout 10000", statement]


def _mysql(tool: str, source: Source, login: str, tables: list[list[str]]) -> tuple[Command, str]:
    place = {"socket": source.unix_socket} if source.unix_socket else {"host": source.host, "port": source.port}
    settings = {**place, "user": source.username, "password": source.password}
    settings.update({"ssl-ca": source.sslrootcert, "ssl-cert": source.sslcert, "ssl-key": source.sslkey})
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n"}
    lines = ["[client]", *(f'{name}="{value.translate(escapes)}"' for name, value in settings.items() if value)]
    if not source.sslrootcert:  # Nor does PHP check the certificate then.
        lines.append("loose-ssl-verify-server-cert=0")
    lines += ["[mysqldump]", "loose-set-gtid-purged=OFF", "loose-column-statistics=0", ""]
    options = ["--single-transaction", "--no-tablespaces", "--hex-blob"]
    options += ["--skip-triggers", "--skip-add-drop-table"] if tables else ["--routines"]
    names = [name for _, name in tables]
    return Command([tool, f"--defaults-file={login}", *options, "--", source.database, *names]), "\n".join(lines)


def _pgsql(tool: str, source: Source, login: str, tables: list[list[str]]) -> tuple[Command, str]:
    env = {"PGPASSFILE": login, "PGHOST": source.host, "PGPORT": source.port, "PGUSER": source.username}
    env.update({f"PG{name.upper()}": getattr(source, name) for name in ("sslmode", "sslrootcert", "sslcert", "sslkey")})
    env = {name: value for name, value in {**env, "PGDATABASE": source.database}.items() if value}
    options = ["--no-password", "--no-owner", "--no-privileges", "--lock-wait-timeout=15s"]
    options += ["--section=pre-data", "--section=data"] if tables else []
    options += ["--table=" + ".".join('"' + part.replace('"', '""') + '"' for part in table) for table in tables]
    return Command([tool, *options], env), "*:*:*:*:" + re.sub(r"[:\\]", r"\\\g<0>", source.password) + "\n"
