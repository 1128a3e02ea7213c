"""Leaving vendor/ as a fresh `composer install` would, with as little of Composer as is provably enough."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, Callable, Mapping

from ....protocol.cuts import read_text
from ....protocol.failure import Failure
from ....protocol.files.entries import Entries, Entry, content, digest_of, listings, scan
from ....protocol.files.manifest import Manifest
from . import autoloader, disk, mirror, package, plugins, stand_in_cache
from .classes import Survey
from .program import INSTALL, Composer
from .program import find as find

if TYPE_CHECKING:
    from .ahead import Ahead

_FRESH, _PACKAGES, _AUTOLOADER = "installed", "updated", "autoloader rebuilt"
_CLASSES, _NOTHING = "class map updated", "unchanged"
_NO_VERSION = "1.0.0+no-version-set"


def decide(before: Mapping[str, Any], now: Mapping[str, Any], reach: plugins.Reach) -> str:
    """The least that may do for a vendor/ that was made from the inputs `before`."""
    if any(before.get(key) != now[key] for key in ("tools", "plugins")):
        return _FRESH
    if before["documents"] != now["documents"] or before["local"] != now["local"]:
        return _FRESH if reach.changes_packages else _PACKAGES
    if reach.needs_install or now["declared"] is None or before.get("declared") is None:
        return _AUTOLOADER
    return _NOTHING if before["declared"] == now["declared"] else _CLASSES


def install(
    root: str,
    manifest: Manifest,
    php: str,
    program: str | None,
    env: Mapping[str, str],
    timeout: float,
    discard: Callable[[str], None],
    ahead: Ahead | None,
) -> str:
    """Brings the manifest's `vendor` and `build` up to date as well. `discard` takes a directory out of the tree."""
    if "vendor/autoload.php" in manifest.files or ("vendor" in manifest.files and not manifest.files["vendor"].is_dir):
        return "vendor/ came with the source"
    root = os.path.realpath(root)
    project = _project(root)
    composer = Composer(root, php, program, env, timeout)

    reason = project.unpredictable
    if "vendor" in manifest.files or os.path.islink(f"{root}/vendor"):
        reason = "a vendor/ that is not Composer's alone"
    if reason:
        if ahead:
            ahead.wait()  # It is filling Composer's cache.
        if os.path.islink(f"{root}/vendor"):
            manifest.forget_vendor()
        mirror.drop_vendor(root, manifest)
        with stand_in_cache.in_place(root):
            composer.run(*INSTALL)
        return f"installed afresh, because of {reason}"

    may_reuse = package.BEFORE_INSTALL not in project.scripts or _run_first_script(root, composer, project, manifest)
    work = _Vendor(root, composer, manifest, discard).make(may_reuse, ahead)
    # As Laravel's stock script does. A hook or a plugin may have booted the app on the last release's packages.
    for name in ("config", "packages", "services") if not os.path.islink(f"{root}/bootstrap/cache") else ():
        disk.remove(f"{root}/bootstrap/cache/{name}.php")
    for event in filter(project.scripts.__contains__, package.AFTER_INSTALL):
        composer.run_script(event, project.scripts[event])
    return f"{work}, scripts run" if project.scripts.keys() - {package.BEFORE_DUMP} else work


def _run_first_script(root: str, composer: Composer, project: package.Project, manifest: Manifest) -> bool:
    """It finds no vendor/, as in an install from nothing. False if it began one, which then takes the place of ours."""
    vendor, aside = f"{root}/vendor", f"{root}/.deployer-vendor"
    if os.path.isdir(vendor):
        os.rename(vendor, aside)
    composer.run_script(package.BEFORE_INSTALL, project.scripts[package.BEFORE_INSTALL])
    if os.path.isdir(vendor) and os.listdir(vendor):
        manifest.forget_vendor()
        disk.remove(aside)
        return False
    if os.path.isdir(aside):
        os.rename(aside, vendor)
    return True


class _Vendor:
    """Tries the least work first, and more whenever that cannot be shown to be enough."""

    def __init__(self, root: str, composer: Composer, manifest: Manifest, discard: Callable[[str], None]) -> None:
        self._root, self._composer, self._manifest, self._discard = root, composer, manifest, discard
        self._project = _project(root)
        self._settings, self._lock = _read(root, "composer.json"), _read(root, "composer.lock")
        self._outside = plugins.Outside(root, manifest.files, is_watched=bool(self._project.plugins))
        self._made_of: package.Json = {
            "tools": _hash([composer.identity(), self._settings.get("config")]),
            "documents": _hash([self._settings, self._lock]),
            "locked": {locked["name"]: _hash(locked) for locked in self._lock.get("packages") or []},
        }
        self._look(manifest.build)

    def make(self, may_reuse: bool, ahead: Ahead | None) -> str:
        root, manifest, before = self._root, self._manifest, self._manifest.build
        if not may_reuse:
            self._install()
            manifest.forget_vendor()
            return f"installed afresh, because the {package.BEFORE_INSTALL} script writes to vendor/"
        reused = manifest.vendor
        work = decide(before, self._inputs, self._reach) if os.path.isfile(f"{root}/vendor/autoload.php") else _FRESH
        if work == _CLASSES and not autoloader.update_classes(
            root, manifest, self._settings, self._lock, before["declared"], self._inputs["declared"]
        ):
            work = _AUTOLOADER
        if work in (_NOTHING, _CLASSES) and not self._plugins_agree():
            work = _FRESH
        if work in (_PACKAGES, _AUTOLOADER) and not self._update():
            work = _FRESH
        if work == _FRESH:
            self._outside.undo()
            self._discard(f"{root}/vendor")
            self._install(hashed=ahead.hand_over(root, self._composer, self._project) if ahead else dict)
        if work in (_NOTHING, _CLASSES):
            manifest.build = {**before, **self._inputs}
            autoloader.renew_apcu_prefix(root, manifest)
            return work
        manifest.build = {**self._inputs, "outside": self._outside.written()}
        new = {path: entry for path, entry in manifest.vendor.items() if entry is not reused.get(path)}
        if self._project.plugins and (objection := self._outside.objection(new)):
            manifest.forget_vendor()
            return f"{work}, and not kept for the next release, because a plugin {objection}"
        return work

    def _look(self, known: Mapping[str, Any]) -> None:
        root, project = self._root, self._project
        self._reach = plugins.reach(root, project.plugins)
        if package.BEFORE_DUMP in project.scripts:
            self._reach = self._reach._replace(changes_packages=True)
        self._inputs = {**self._made_of, **_local_code(root, project, self._manifest, known), "plugins": None}
        if project.plugins or package.BEFORE_DUMP in project.scripts:
            extra = self._settings.get("extra")
            own = [self._reach.code, *(self._made_of["locked"][name] for name in project.plugins)]
            named = plugins.named_files(root, self._reach, extra, self._outside.before)
            self._inputs["plugins"] = _hash([own, extra, project.scripts.get(package.BEFORE_DUMP), named])

    def _plugins_agree(self) -> bool:
        """They get the events that end an install. If those change anything, their inputs were not all known."""
        # Composer would ask four version control programs again, which is a quarter of its start.
        is_unversioned = (
            _NO_VERSION in read_text(f"{self._root}/vendor/composer/installed.php").partition("'versions'")[0]
        )
        env = {"COMPOSER_ROOT_VERSION": _NO_VERSION} if is_unversioned else {}
        try:
            for event in self._reach.final_events:
                self._run_with_plugins("run-script", "--no-dev", event, **env)
        except Failure:
            return False
        is_intact = not self._reach.final_events or mirror.is_intact(self._root, self._manifest.vendor)
        return is_intact and self._outside.written() == self._manifest.build.get("outside", "")

    def _update(self) -> bool:
        """Have Composer work on the vendor/ that is there."""
        root, manifest, before = self._root, self._manifest, self._manifest.build
        if not mirror.is_intact(root, manifest.vendor):
            return False
        disk.remove(f"{root}/vendor/autoload.php")  # It lends its class name to the next one.
        disk.remove(f"{root}/vendor/bin")
        # It compares only versions and references, so it misses any other change to a package or its lock entry.
        stale = {
            f"vendor/{name}"
            for kind in ("locked", "local")
            for name, state in self._inputs[kind].items()
            if before[kind].get(name) != state
        }
        if self._project.plugins and not self._reach.changes_packages:
            stale.update(plugins.own_output(manifest.vendor, before["locked"]))
        for path in sorted(stale & manifest.vendor.keys()):
            self._discard(f"{root}/{path}")
        self._install(is_pruned=True)
        return not self._reach.changes_packages or self._outside.written() == before.get("outside", "")

    def _install(self, is_pruned: bool = False, hashed: Callable[[], Entries] = dict) -> None:
        """`hashed` gives files of vendor/ that need not be read again."""
        if package.BEFORE_DUMP in self._project.scripts and not is_pruned:
            self._run_with_plugins(*INSTALL, "--no-autoloader")
            self._composer.run_script(package.BEFORE_DUMP, self._project.scripts[package.BEFORE_DUMP])
        self._run_with_plugins(*INSTALL)
        with suppress(OSError):
            os.rmdir(f"{self._root}/vendor/bin")  # Removing a package leaves an empty one.
        # Recorded before any script or hook can touch it. Only now do we know which packages are links.
        self._manifest.vendor = _scan_vendor(self._root, hashed() or self._manifest.vendor)
        self._look(self._inputs)

    def _run_with_plugins(self, *arguments: str, **env: str) -> None:
        """A plugin may boot the app, as a script does."""
        with stand_in_cache.in_place(self._root) if self._project.plugins else nullcontext():
            self._composer.run(*arguments, "--no-scripts", **env)


def _project(root: str) -> package.Project:
    try:
        return package.read(_read(root, "composer.json"), _read(root, "composer.lock"))
    except (AttributeError, KeyError, TypeError) as error:
        raise Failure("composer.json or composer.lock is malformed.", "Run `composer validate`.") from error


def own_scripts(root: str) -> str:
    """The text of the scripts that an install runs, with those that they may call by name."""
    try:
        return package.script_text(_read(root, "composer.json"))
    except (Failure, AttributeError, TypeError):
        return ""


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
    return {"local": local, "declared": survey.declared(places), "declarations": survey.by_digest}


def _executable(path: str) -> str:
    """Composer sets a linked package's binaries executable where they are, and writes a proxy to suit each."""
    return digest_of(0, content(os.path.realpath(path), 0)) if os.access(path, os.X_OK) else ""


def _stamp(directory: str) -> str:
    """A hash that changes with any file in a directory that is not ours."""
    times, prefixes = [], [""]
    for prefix, items in listings(directory, prefixes):
        times += [item.stat(follow_symlinks=False).st_ctime_ns for item in items]
        prefixes += [
            f"{prefix}{item.name}/" for item in items if item.is_dir(follow_symlinks=False) and item.name != ".git"
        ]
    return f"{len(times)} {sum(times)} {os.stat(directory).st_ctime_ns}"


def _scan_vendor(root: str, known: Entries) -> Entries:
    return {"vendor": Entry(os.lstat(f"{root}/vendor").st_mode & 0o170777), **scan(root, "vendor", known)}


def _hash(value: object) -> str:
    return hashlib.sha1(json.dumps(value).encode()).hexdigest()
