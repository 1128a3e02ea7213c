"""PHP's version and extensions, against composer.lock and against the drivers that .env names."""

from __future__ import annotations

import os
import re
import shutil
from typing import Iterable, Mapping, NamedTuple, Sequence

from ...protocol.failure import Failure
from .. import commands

PDO = {"sqlite": "pdo_sqlite", "mysql": "pdo_mysql", "mariadb": "pdo_mysql", "pgsql": "pdo_pgsql"}
_REDIS_USERS = ("QUEUE_CONNECTION", "CACHE_STORE", "CACHE_DRIVER", "SESSION_DRIVER")
# Debian packs these under another name.
_PACKED = {
    "xml": "dom simplexml xmlreader xmlwriter xsl",
    "mysql": "mysqli pdo_mysql",
    "pgsql": "pdo_pgsql",
    "sqlite3": "pdo_sqlite",
    "common": "calendar ctype exif ffi fileinfo ftp gettext iconv pdo phar posix sockets tokenizer",
    "cli": "pcntl",
}
_UNMET = re.compile(r"(?m)^(\S+) +(\S+) .* (\S+) requires \S+ \((.*)\) +(?:missing|failed)\b")
_DESCRIBE = 'echo "\\n", PHP_VERSION, " ", strtolower(implode(" ", get_loaded_extensions()));'


class Php(NamedTuple):
    program: str
    version: str
    extensions: Sequence[str]

    @property
    def series(self) -> str:
        return ".".join(self.version.split(".")[:2])


class Unmet(NamedTuple):
    name: str  # As Composer has it: php, ext-intl, lib-icu.
    found: str
    package: str
    constraint: str


def describe(program: str) -> Php | None:
    result = commands.run([program, "-r", _DESCRIBE])
    version, *extensions = result.output.rpartition("\n")[2].split(" ")
    return Php(program, version, extensions) if result.ok else None


def against_lock(php: Php, composer: str, directory: str) -> list[Failure]:
    """Composer judges. Unlike its install, this command is not taken in by `config.platform`."""
    with open(composer, "rb") as file:
        argv = [php.program, composer] if b"<?php" in file.read(200) else [composer]
    flags = ["--lock", "--no-dev", "--no-plugins", "--no-interaction", "--no-ansi"]
    result = commands.run([*argv, "check-platform-reqs", *flags], directory, {"COMPOSER_ALLOW_SUPERUSER": "1"})
    unmet = unmet_in(result.output)
    if not result.ok and not unmet:
        return [Failure("Composer could not check composer.lock.", "Fix what it reports.", result.output[-1000:])]
    missing = [each for each in unmet if each.name.startswith("ext-") and each.found == "n/a"]
    failures = [_wrong_version(php, each) for each in unmet if each not in missing]
    return failures + ([lacking(php, {each.name[4:]: each.package for each in missing})] if missing else [])


def unmet_in(output: str) -> list[Unmet]:
    rows = _UNMET.findall(output)
    return [Unmet(name, found, by.replace("__root__", "composer.json"), wanted) for name, found, by, wanted in rows]


def _wrong_version(php: Php, unmet: Unmet) -> Failure:
    message = f"{unmet.package} needs {unmet.name} {unmet.constraint}, and `{php.program}` has {unmet.found}."
    if unmet.name != "php":
        return Failure(message, f"Install a version of {unmet.name} that fits.")
    others = [name for name in (f"php8.{minor}" for minor in range(10)) if shutil.which(name)]
    others = [name for name in others if name != f"php{php.series}"]
    also = f" This server also has {', '.join(others)}." if others else ""
    return Failure(message, f"Install a PHP that fits, with its PHP-FPM, and name it as `php` in deploy.toml.{also}")


def redis_user(env: Mapping[str, str]) -> str | None:
    return next((f"{name}=redis" for name in _REDIS_USERS if env.get(name) == "redis"), None)


def against_env(php: Php, env: Mapping[str, str]) -> Failure | None:
    """composer.lock only suggests the drivers, so Composer never asks for them."""
    database, redis = env.get("DB_CONNECTION", ""), redis_user(env)
    wanted = {PDO[database]: f"DB_CONNECTION={database}"} if database in PDO else {}
    if redis and env.get("REDIS_CLIENT", "phpredis") == "phpredis":
        wanted["redis"] = redis
    missing = {name: why for name, why in wanted.items() if name not in php.extensions}
    return lacking(php, missing) if missing else None


def lacking(php: Php, needed_by: Mapping[str, str]) -> Failure:
    listed = ", ".join(f"{name} (for {why})" for name, why in needed_by.items())
    what = "the extension" if len(needed_by) == 1 else "the extensions"
    return Failure(f"PHP {php.version} lacks {what} {listed}.", _how_to_add(php, needed_by))


def _how_to_add(php: Php, names: Iterable[str]) -> str:
    if not os.path.isdir(f"/etc/php/{php.series}/mods-available"):
        return "Install and enable what is missing, then reload PHP-FPM."
    disabled = [name for name in names if os.path.exists(f"/etc/php/{php.series}/mods-available/{name}.ini")]
    packages = {f"php{php.series}-{_package(name)}" for name in names if name not in disabled}
    steps = [f"sudo apt install {' '.join(sorted(packages))}"] if packages else []
    steps += [f"sudo phpenmod -v {php.series} {' '.join(disabled)}"] if disabled else []
    return "On the server, run: " + " && ".join([*steps, f"sudo systemctl reload php{php.series}-fpm"])


def _package(extension: str) -> str:
    return next((package for package, held in _PACKED.items() if extension in held.split()), extension)
