"""Small changes to the autoloader that Composer wrote, where their outcome is certain."""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping

from ....protocol.files.entries import look, read
from ....protocol.files.manifest import Manifest
from . import disk
from .classes import only_class
from .package import Json, listed

# Each file's line for a class of the app, and the lines that its map lies between.
_MAPS = {
    "vendor/composer/autoload_classmap.php": ("    '{}' => $baseDir . '/{}',\n", "return array(\n", ");\n"),
    "vendor/composer/autoload_static.php": (
        "        '{}' => __DIR__ . '/../..' . '/{}',\n",
        "    public static $classMap = array (\n",
        "    );\n",
    ),
}
_REAL = "vendor/composer/autoload_real.php"
# Composer's scan skips the directories of version control systems.
_PLAIN_PATH = re.compile(r"(?:(?!CVS/|_svn/|_darcs/|arch-params/)[\w-]+/)*\w+\.php", re.ASCII)


def update_classes(
    root: str, manifest: Manifest, settings: Json, lock: Json, before: Mapping[str, str], now: Mapping[str, str]
) -> bool:
    """Follow the app's PSR-4 classes that came or went. False, with nothing changed, if only Composer can tell."""
    changes: dict[str, tuple[str, bool]] = {}
    for path in {path for path in {*before, *now} if before.get(path) != now.get(path)}:
        name = _class_for(root, path, settings, lock)
        if not name or (path in now and only_class(read(f"{root}/{path}")) != name):
            return False
        changes[name.replace("\\", "\\\\")] = (path, path in now)
    edited = {
        file: _edit(os.fsdecode(read(f"{root}/{file}")), file, changes)
        for file in _MAPS
        if _is_ours(root, manifest, file)
    }
    if len(edited) < len(_MAPS) or not all(edited.values()):
        return False
    for file, text in edited.items():
        _replace(root, manifest, file, os.fsencode(text))
    return True


def renew_apcu_prefix(root: str, manifest: Manifest) -> None:
    """Under the last release's prefix, APCu would answer with that release's paths."""
    if _REAL in manifest.vendor:
        prefix = b"setApcuPrefix('%b')" % os.urandom(10).hex().encode()
        code, count = re.subn(rb"setApcuPrefix\('[^']*'\)", prefix, read(f"{root}/{_REAL}"))
        if count:
            _replace(root, manifest, _REAL, code)


def renew_class_names(root: str, manifest: Manifest) -> None:
    """PHP may have preloaded the last release's, and declaring them again is fatal."""
    suffix = os.urandom(16).hex().encode()
    paths = ("vendor/autoload.php", _REAL, "vendor/composer/autoload_static.php")
    if all(_is_ours(root, manifest, path) for path in paths):
        for path in paths:
            code = re.sub(
                rb"\b(Composer(?:Autoloader|Static)Init|composerRequire)\w+", rb"\g<1>" + suffix, read(f"{root}/{path}")
            )
            _replace(root, manifest, path, code)


def _class_for(root: str, path: str, settings: Json, lock: Json) -> str | None:
    """The class that PSR-4 expects there, if no other rule has a say in that file or that class."""
    rules = list(_rules(settings, lock))
    covering = [rule for rule in rules if f"{path}/".startswith(rule[2])]
    if not _PLAIN_PATH.fullmatch(path) or [kind for kind, _, _ in covering] != ["psr-4"]:
        return None
    _, prefix, place = covering[0]
    name = prefix + path[len(place) : -len(".php")].replace("/", "\\")
    for kind, other_prefix, other_place in rules:
        if kind.startswith("psr") and name.startswith(other_prefix):
            rest = name[len(other_prefix) :] if kind == "psr-4" else re.sub(r"_(?=[^\\]*$)", "/", name)
            stem = other_place + rest.replace("\\", "/")
            rivals = {f"{stem}.{extension}" for extension in ("php", "inc", "hh")} - {path}
            if any(os.path.lexists(f"{root}/{rival}") for rival in rivals):
                return None
    return name


def _rules(settings: Json, lock: Json) -> Iterator[tuple[str, str, str]]:
    """Each autoload rule's kind, prefix, and place. A place ends in a slash, unless a wildcard cut it short."""
    packages = lock.get("packages") or []
    owners = [("", settings), *((f"vendor/{one['name']}", one) for one in packages)]
    owners += [(one["dist"]["url"], one) for one in packages if (one.get("dist") or {}).get("type") == "path"]
    for home, owner in owners:
        for kind, rules in (owner.get("autoload") or {}).items():
            for prefix, places in rules.items() if isinstance(rules, dict) else [("", rules)]:
                for place in listed(places) if kind != "files" else ():
                    start, wildcard, _ = os.path.normpath(f"./{home}/{place}").partition("*")
                    yield kind, prefix, "" if start == "." else start if wildcard else f"{start}/"


def _edit(text: str, file: str, changes: Mapping[str, tuple[str, bool]]) -> str:
    """Empty if the map is not as expected, or has one of the classes from another file."""
    line, opening, closing = _MAPS[file]
    head, _, rest = text.partition(opening)
    body, _, tail = rest.partition(f"\n{closing}")
    rows = [(row.partition("'")[2].partition("'")[0], f"{row}\n") for row in body.split("\n")]
    lines = dict(rows)
    if [name for name, _ in rows] != sorted(lines) or "Composer\\\\InstalledVersions" not in lines:
        return ""
    for name, (path, exists) in changes.items():
        own = line.format(name, path)
        if lines.pop(name, own) != own:
            return ""
        if exists:
            lines[name] = own
    return "".join([head, opening, *(lines[name] for name in sorted(lines)), closing, tail])


def _is_ours(root: str, manifest: Manifest, file: str) -> bool:
    """Whether it is as Composer left it, and no hook has been at it."""
    return file in manifest.vendor and manifest.vendor[file].same(look(f"{root}/{file}", manifest.vendor[file]))


def _replace(root: str, manifest: Manifest, path: str, code: bytes) -> None:
    os.unlink(f"{root}/{path}")
    entry = disk.create(f"{root}/{path}", manifest.vendor[path].mode, len(code), [code])
    manifest.vendor = {**manifest.vendor, path: entry}
