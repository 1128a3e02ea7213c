"""Running Composer, and the project's scripts, in a new release."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import time
from typing import Mapping, Sequence

from ....protocol import programs
from ....protocol.failure import Failure
from ... import commands
from ...background import Background
from . import stand_in_cache

INSTALL = ("install", "--no-dev", "--optimize-autoloader", "--prefer-dist", "--no-progress")
# All that Composer does for such a line is to hand it to the shell.
_PLAIN_PHP = re.compile(r"@?php (?=artisan |-r )")
_asked_early: dict[str, Background[programs.Result]] = {}


def ask_version_early(php: str) -> None:
    _asked_early[php] = _ask_version(php)


def _ask_version(php: str) -> Background[programs.Result]:
    return Background(lambda: commands.run([php, "-n", "-v"]))


class Composer:
    def __init__(self, root: str, php: str, program: str | None, env: Mapping[str, str], timeout: float) -> None:
        self._root, self._php = root, php
        self._deadline = time.monotonic() + timeout
        self._program = find(root, program)
        self._version = _asked_early.pop(php) if php in _asked_early else _ask_version(php)
        # As root, Composer would otherwise skip plugins without failing.
        self._env = {"PATH": os.environ.get("PATH", os.defpath), "COMPOSER_ALLOW_SUPERUSER": "1", **env}
        if os.path.isabs(php):  # For a wrapper, and for scripts, that call plain `php`.
            self._env["PATH"] = os.path.dirname(php) + os.pathsep + self._env["PATH"]

    def identity(self) -> list[object]:
        version = programs.require(self._version.result(), f"{self._php} -v")
        status, env = os.stat(self._program), {**os.environ, **self._env}
        options = {key: env[key] for key in env if key.startswith("COMPOSER") and key != "COMPOSER_AUTH"}
        return [version, status.st_size, status.st_mtime_ns, sorted(options.items())]

    def run(self, *arguments: str, **env: str) -> None:
        with open(self._program, "rb") as file:
            is_php = b"<?php" in file.read(200)
        argv = [self._php, self._program] if is_php else [self._program]
        result = self._run([*argv, *arguments, "--no-interaction", "--no-ansi"], {**self._env, **env})
        programs.require(result, f"composer {arguments[0]}", "Fix what Composer reports, then deploy again.")

    def run_script(self, event: str, lines: Sequence[str]) -> None:
        """Composer takes longer to start than most scripts to run, so it is left out where it adds nothing."""
        with stand_in_cache.in_place(self._root):
            if not all(map(_PLAIN_PHP.match, lines)):
                self.run("run-script", "--no-dev", "--no-plugins", event)  # The plugins have had their turn.
                return
            path = f"{self._root}/vendor/bin{os.pathsep}{self._env['PATH']}"
            env = {**self._env, "PATH": path, "COMPOSER_DEV_MODE": "0", "COMPOSER_BINARY": self._program}
            for line in lines:
                command = f"{shlex.quote(self._php)} -d memory_limit=-1 {line[4:]}" if line[0] == "@" else line
                fix = "Fix what the script reports, then deploy again."
                programs.require(self._run(["/bin/sh", "-c", command], env), f"The {event} script `{line}`", fix)

    def _run(self, argv: Sequence[str], env: Mapping[str, str]) -> programs.Result:
        return commands.run(argv, self._root, env, max(1, round(self._deadline - time.monotonic())))


def find(root: str, program: str | None) -> str:
    for name in [program] if program else ["composer", "composer.phar"]:
        path = shutil.which(name) or os.path.join(root, os.path.expanduser(name))
        if os.path.isfile(path):
            return path
    raise Failure(
        f"Composer was not found{f' at {program}' if program else ''}.",
        "Install it on the server, or build vendor/ elsewhere and deploy with --dir.",
    )
