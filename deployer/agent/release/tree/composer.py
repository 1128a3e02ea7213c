"""Leaving vendor/ as a fresh `composer install` would, with as little of Composer as is provably enough."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from typing import Any, Callable, Mapping

from ....protocol import programs
from ....protocol.failure import Failure
from ....protocol.files.entries import Entries, Entry, content, digest_of, scan, walk
from ....protocol.files.manifest import Manifest
from ... import commands
from . import disk, mirror, package, stand_in_cache
from .classes import Survey

_INSTALL = ("install", "--no-dev", "--optimize-autoloader", "--prefer-dist", "--no-progress")
_FRESH, _PACKAGES, _AUTOLOADER, _NOTHING = "installed", "updated", "autoloader rebuilt", "unchanged"


def decide(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """What has to be done to a vendor/ that was made from the inputs `before`."""
    if before.get("tools") != now["tools"]:
        return _FRESH
    if before["documents"] != now["documents"] or before["local"] != now["local"]:
        return _PACKAGES
    return _NOTHING if now["classes"] and before["classes"] == now["classes"] else _AUTOLOADER


def install(
    root: str,
    manifest: Manifest,
    php: str,
    program: str | None,
    env: Mapping[str, str],
    timeout: float,
    discard: Callable[[str], None],
) -> str:
    """Brings the manifest's `vendor` and `build` up to date as well. `discard` takes a directory out of the tree."""
    if "vendor/autoload.php" in manifest.files or ("vendor" in manifest.files and not manifest.files["vendor"].is_dir):
        return "vendor/ came with the source"
    root = os.path.realpath(root)
    settings, lock = _read(root, "composer.json"), _read(root, "composer.lock")
    try:
        project = package.read(settings, lock)
    except (AttributeError, KeyError, TypeError) as error:
        raise Failure("composer.json or composer.lock is malformed.", "Run `composer validate`.") from error
    composer = _Composer(root, php, program, env, timeout)

    reason = project.unpredictable
    if "vendor" in manifest.files or os.path.islink(f"{root}/vendor"):
        reason = "a vendor/ that is not Composer's alone"
    if reason:
        if os.path.islink(f"{root}/vendor"):
            manifest.forget_vendor()
        mirror.drop_vendor(root, manifest)
        with stand_in_cache.in_place(root):
            composer.run(*_INSTALL)
        return f"installed afresh, because of {reason}"

    made_of = {
        "tools": _hash([composer.identity(), settings.get("config")]),
        "documents": _hash([settings, lock]),
        "locked": {locked["name"]: _hash(locked) for locked in lock.get("packages") or []},
    }
    inputs = {**made_of, **_local_code(root, project, manifest, manifest.build)}
    work = decide(manifest.build, inputs) if os.path.isfile(f"{root}/vendor/autoload.php") else _FRESH
    if work != _NOTHING:
        if not _is_intact(root, manifest.vendor):
            work = _FRESH
        _clear(root, work, manifest, inputs, discard)
        composer.run(*_INSTALL, "--no-scripts")
        # Recorded before any script or hook can touch it. Only now do we know which packages are links.
        manifest.vendor = _scan_vendor(root, manifest.vendor)
        inputs = {**made_of, **_local_code(root, project, manifest, inputs)}
    manifest.build = inputs
    for event in project.scripts:
        with stand_in_cache.in_place(root):
            composer.run("run-script", "--no-dev", event)
    return f"{work}, scripts run" if project.scripts else work


def own_scripts(root: str) -> str:
    """The text of the scripts that an install runs, with those that they may call by name."""
    try:
        return package.script_text(_read(root, "composer.json"))
    except (Failure, AttributeError, TypeError):
        return ""


class _Composer:
    def __init__(self, root: str, php: str, program: str | None, env: Mapping[str, str], timeout: float) -> None:
        self._root, self._php, self._env = root, php, env
        self._deadline = time.monotonic() + timeout
        self._program = find(root, program)

    def identity(self) -> str:
        version = programs.require(commands.run([self._php, "-n", "-v"]), f"{self._php} -v")
        with open(self._program, "rb") as file:
            status = os.fstat(file.fileno())
        env = {**os.environ, **self._env}
        options = {key: env[key] for key in env if key.startswith("COMPOSER") and key != "COMPOSER_AUTH"}
        return _hash([version, status.st_size, status.st_mtime_ns, sorted(options.items())])

    def run(self, *arguments: str) -> None:
        with open(self._program, "rb") as file:
            is_php = b"<?php" in file.read(200)
        # As root, Composer would otherwise skip plugins without failing.
        env = {"COMPOSER_ALLOW_SUPERUSER": "1", **self._env}
        if os.path.isabs(self._php):  # For a wrapper, and for scripts, that call plain `php`.
            env["PATH"] = os.path.dirname(self._php) + os.pathsep + env.get("PATH", os.environ.get("PATH", os.defpath))
        argv = [self._php, self._program] if is_php else [self._program]
        left = max(1, round(self._deadline - time.monotonic()))
        result = commands.run([*argv, *arguments, "--no-interaction", "--no-ansi"], self._root, env, left)
        programs.require(result, f"composer {arguments[0]}", "Fix what Composer reports, then deploy again.")


def find(root: str, program: str | None) -> str:
    for name in [program] if program else ["composer", "composer.phar"]:
        path = shutil.which(name) or os.path.join(root, os.path.expanduser(name))
        if os.path.isfile(path):
            return path
    raise Failure(
        f"Composer was not found{f' at {program}' if program else ''}.",
        "Install it on the server, or build vendor/ elsewhere and deploy with --dir.",
    )


def _read(root: str, name: str) -> package.Json:
    try:
        with open(f"{root}/{name}", "rb") as file:
            document: package.Json = json.load(file)
    except FileNotFoundError:
        fix = f"Commit {name}, so that the server installs the versions that you tested."
        raise Failure(f"The source has no {name}.", fix) from None
    except ValueError as error:
        raise Failure(f"{name} is not valid JSON: {error}.", "Run `composer validate`.") from None
    return document


def _local_code(root: str, project: package.Project, manifest: Manifest, known: Mapping[str, Any]) -> package.Json:
    """The inputs that the lock does not pin: the app's classes, and the packages from path repositories."""
    places, local = list(project.places), {}
    for name, directory, own_places, binaries in project.local:
        path = os.path.realpath(os.path.join(root, directory))
        inside = path.startswith(f"{root}/")
        if not os.path.isdir(path):
            local[name] = "missing"
        elif not inside:
            local[name] = _stamp(path)
        elif os.path.islink(f"{root}/vendor/{name}"):
            places += own_places
            local[name] = _hash([_executable(f"{path}/{binary}") for binary in binaries])
        else:
            files = scan(root, path[len(root) + 1 :], manifest.files)
            local[name] = _hash(sorted((file, entry.mode, entry.digest) for file, entry in files.items()))
    survey = Survey(root, manifest.files, known.get("declarations", {}))
    return {"local": local, "classes": survey.signature(places), "declarations": survey.by_digest}


def _executable(path: str) -> str:
    """Composer sets a linked package's binaries executable where they are, and writes a proxy to suit each."""
    return digest_of(0, content(os.path.realpath(path), 0)) if os.access(path, os.X_OK) else ""


def _stamp(directory: str) -> str:
    """A hash that changes with any file in a directory that is not ours."""
    times = []

    def visit(_: str, item: os.DirEntry[str]) -> bool:
        times.append(item.stat(follow_symlinks=False).st_ctime_ns)
        return item.name != ".git"

    walk(directory, visit)
    return f"{len(times)} {sum(times)} {os.stat(directory).st_ctime_ns}"


def _clear(root: str, work: str, manifest: Manifest, now: Mapping[str, Any], discard: Callable[[str], None]) -> None:
    """Remove what Composer would wrongly keep."""
    if work == _FRESH:
        discard(f"{root}/vendor")
        return
    disk.remove(f"{root}/vendor/autoload.php")  # It lends its class name to the next one.
    disk.remove(f"{root}/vendor/bin")
    # It compares only versions and references, so it misses any other change to a package or its lock entry.
    for kind in "locked", "local":
        for name, state in now[kind].items():
            if manifest.build[kind].get(name) != state and f"vendor/{name}" in manifest.vendor:
                discard(f"{root}/vendor/{name}")


def _scan_vendor(root: str, known: Entries) -> Entries:
    return {"vendor": Entry(os.lstat(f"{root}/vendor").st_mode & 0o170777), **scan(root, "vendor", known)}


def _is_intact(root: str, vendor: Entries) -> bool:
    found = _scan_vendor(root, vendor) if os.path.isdir(f"{root}/vendor") else {}
    return len(found) == len(vendor) > 0 and all(entry.same(vendor.get(path)) for path, entry in found.items())


def _hash(value: object) -> str:
    return hashlib.sha1(json.dumps(value).encode()).hexdigest()
