"""The database and the queue, reached by the settings that Laravel's own config files read."""

from __future__ import annotations

import json
import socket
from typing import List, Mapping, Optional, Tuple
from urllib.parse import unquote, urlsplit

from ....protocol.failure import Failure
from ... import commands
from ...needs import extensions
from ...needs.extensions import Php

# What was found, or None if it could not be checked; and what is wrong.
Verdict = Tuple[Optional[str], List[Failure]]
_TIMEOUT = 5
_CONNECT = (
    "$g = json_decode(fgets(STDIN), true);"
    f"try {{ new PDO($g[0], $g[1], $g[2], [PDO::ATTR_TIMEOUT => {_TIMEOUT}]); }}"
    "catch (Throwable $error) { echo $error->getMessage(); exit(1); }"
)
# By what the server says.
_CAUSES = {
    "has no such database": (("[1049]", 'FATAL:  database "'), "Create it, or correct DB_DATABASE."),
    "does not let this user use that database": (("[1044]",), "Create it and grant the user access to it."),
    "refuses the login": (("[1045]", "[1698]", "[1130]", "FATAL"), "Check DB_USERNAME and DB_PASSWORD."),
    "does not answer": (("",), "Start it, or correct DB_HOST and DB_PORT."),
}


def _value(env: Mapping[str, str], name: str, default: str = "") -> str:
    value = env.get(name, default)
    return "" if value.lower() in ("null", "(null)") else value


def database(php: Php, env: Mapping[str, str]) -> Verdict:
    driver = env.get("DB_CONNECTION", "")
    is_special = any(_value(env, name) for name in ("DB_URL", "DATABASE_URL", "MYSQL_ATTR_SSL_CA"))
    if extensions.PDO.get(driver) not in php.extensions or is_special:
        return None, []
    if driver == "sqlite":
        return "SQLite, which needs no server", []
    host, name = _value(env, "DB_HOST", "127.0.0.1"), _value(env, "DB_DATABASE", "laravel")
    port, path = _value(env, "DB_PORT") or ("5432" if driver == "pgsql" else "3306"), _value(env, "DB_SOCKET")
    place = f"unix_socket={path}" if path and driver != "pgsql" else f"host={host};port={port}"
    dsn = f"pgsql:{place};dbname='{name}'" if driver == "pgsql" else f"mysql:{place};dbname={name}"
    given = json.dumps([dsn, _value(env, "DB_USERNAME", "root"), _value(env, "DB_PASSWORD")])
    result = commands.run([php.program, "-r", _CONNECT], stdin=given.encode() + b"\n")
    where = f"{driver} at {path or f'{host}:{port}'}"
    if result.ok:
        return f"{where} opens {name}", []
    cause, fix = next((cause, fix) for cause, (signs, fix) in _CAUSES.items() if any(s in result.output for s in signs))
    return None, [Failure(f"The database, {where}, {cause}.", fix, result.output.strip())]


def queue(env: Mapping[str, str], lock: str) -> Verdict:
    connection, user = env.get("QUEUE_CONNECTION", ""), extensions.redis_user(env)
    failures = []
    if connection == "sqs" and lock and '"name": "aws/aws-sdk-php"' not in lock:
        fix = "Run `composer require aws/aws-sdk-php`."
        failures.append(Failure("QUEUE_CONNECTION is sqs, and composer.lock has no AWS SDK.", fix))
    where, trouble = _ask_redis(env) if user else ("", "")
    if trouble:
        fix = "Start Redis, or correct REDIS_HOST, REDIS_PORT and REDIS_PASSWORD."
        failures.append(Failure(f"Redis at {where}, for {user}, {trouble}.", fix))
    found = {"sync": "sync, which needs no workers", "database": "in the database"}
    return f"Redis at {where} answers" if connection == "redis" and where else found.get(connection), failures


def _ask_redis(env: Mapping[str, str]) -> tuple[str, str]:
    """Where it is, and what is wrong. Both are empty for TLS, which is left to the deploy."""
    url = urlsplit(_value(env, "REDIS_URL"))
    host = url.hostname or _value(env, "REDIS_HOST", "127.0.0.1")
    if url.scheme not in ("", "redis", "tcp") or "://" in host:
        return "", ""
    port = url.netloc.rpartition("@")[2].partition(":")[2] or _value(env, "REDIS_PORT") or "6379"
    login = [unquote(url.username or "") or _value(env, "REDIS_USERNAME")]
    login += [unquote(url.password or "") or _value(env, "REDIS_PASSWORD")]
    words = [word.encode() for word in (["AUTH", *filter(None, login)] if login[1] else ["PING"])]
    where = host if host.startswith("/") else f"{host}:{port}"
    try:
        with _connect(host, port) as stream:
            stream.sendall(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words))
            answer = stream.recv(200).decode(errors="replace").partition("\r")[0]
    except (OSError, ValueError, OverflowError) as error:
        return where, f"does not answer: {getattr(error, 'strerror', None) or error}"
    return where, "" if answer.startswith("+") else f"refuses: {answer.lstrip('-').rstrip('.') or 'it hangs up'}"


def _connect(host: str, port: str) -> socket.socket:
    if not host.startswith("/"):
        return socket.create_connection((host, int(port)), _TIMEOUT)
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(_TIMEOUT)
    stream.connect(host)
    return stream
