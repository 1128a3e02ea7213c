"""What composer.json and composer.lock say about how much of an install can be reused."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from typing import Any, Dict, NamedTuple

Json = Dict[str, Any]

# The deploy discovers packages itself, into a bootstrap/cache that starts empty.
_STOCK_SCRIPT = re.compile(
    r"Illuminate\\Foundation\\ComposerScripts::post(AutoloadDump|Install)|@?php artisan package:discover( --ansi)?"
)
# Google's and Amazon's SDKs delete those of their services that `extra` does not list.
_PRUNERS = {"Google\\Task\\Composer::cleanup", "Aws\\Script\\Composer\\Composer::removeUnusedServices"}
BEFORE_INSTALL, BEFORE_DUMP = "pre-install-cmd", "pre-autoload-dump"
AFTER_INSTALL = ("post-autoload-dump", "post-install-cmd")
_EVENTS_DURING = (
    "init",
    "command",
    "pre-command-run",
    BEFORE_INSTALL,
    "pre-pool-create",
    "pre-operations-exec",
    "pre-file-download",
    "post-file-download",
    "pre-package-install",
    "post-package-install",
    BEFORE_DUMP,
)
# During an install it writes only to vendor/composer, from composer.json alone.
_HARMLESS_PLUGINS = ("php-http/discovery",)


class LocalPackage(NamedTuple):
    name: str
    directory: str
    places: list[str]
    binaries: list[str]


class Project(NamedTuple):
    unpredictable: str  # Why only a whole install, from nothing, is known to give the right result.
    scripts: dict[str, list[str]]  # The project's own, by event, less the stock lines that they open with.
    plugins: list[str]
    places: list[str]  # Where the app's classes are looked for.
    local: list[LocalPackage]  # From path repositories.


def read(settings: Json, lock: Json) -> Project:
    packages = lock.get("packages") or []
    config = settings.get("config") or {}
    scripts = {}
    for event in _EVENTS_DURING + AFTER_INSTALL:
        lines = [line.strip() for line in listed((settings.get("scripts") or {}).get(event))]
        if own := list(itertools.dropwhile(_STOCK_SCRIPT.fullmatch, lines)):
            scripts[event] = own
    reasons = [f"the {event} script" for event, lines in scripts.items() if not _can_run_apart(event, lines)]
    reasons += [f"the {key} setting" for key in ("vendor-dir", "bin-dir") if not _in_vendor(key, config)]
    plugins = [package["name"] for package in packages if _is_active_plugin(package, config)]

    local = [
        LocalPackage(package["name"], dist["url"], _places(package, dist["url"]), listed(package.get("bin")))
        for package in packages
        if (dist := package.get("dist") or {}).get("type") == "path"
    ]
    return Project(reasons[0] if reasons else "", scripts, plugins, _places(settings, ""), local)


def _can_run_apart(event: str, lines: list[str]) -> bool:
    """A PHP callback, or `@putenv`, could change the install that it is part of."""
    if event == BEFORE_INSTALL:
        return all(line.startswith("@php ") or not re.match(r"@|\S+::\S+$", line) for line in lines)
    return _PRUNERS.issuperset(lines) if event == BEFORE_DUMP else event in AFTER_INSTALL


def script_text(settings: Json) -> str:
    scripts = settings.get("scripts") or {}
    lines = [line for event in _EVENTS_DURING + AFTER_INSTALL for line in listed(scripts.get(event))]
    lines += [line for name in scripts if f"@{name}" in lines for line in listed(scripts[name])]
    return "\n".join(line for line in lines if not _STOCK_SCRIPT.fullmatch(line.strip()))


def _is_active_plugin(package: Json, config: Json) -> bool:
    if package.get("type") not in ("composer-plugin", "composer-installer") or package["name"] in _HARMLESS_PLUGINS:
        return False
    allowed = config.get("allow-plugins", True)
    if isinstance(allowed, dict):
        return bool(next((rule for name, rule in allowed.items() if fnmatch.fnmatch(package["name"], name)), True))
    return allowed is not False


def _in_vendor(key: str, config: Json) -> bool:
    return key not in config or os.path.normpath(config[key]) == {"vendor-dir": "vendor", "bin-dir": "vendor/bin"}[key]


def _places(package: Json, directory: str) -> list[str]:
    autoload = package.get("autoload") or {}
    places = list(listed(autoload.get("classmap")))
    for standard in "psr-4", "psr-0":
        for paths in (autoload.get(standard) or {}).values():
            places += listed(paths)
    return [os.path.normpath(os.path.join(directory, re.sub(r"[^/]*\*.*", "", place))) for place in places]


def listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []
