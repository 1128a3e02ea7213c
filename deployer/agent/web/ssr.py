"""Inertia's SSR server runs a bundle that Vite, by default, leaves dependent on node_modules."""

from __future__ import annotations

import os
import re
from typing import Iterator

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ...protocol.files.entries import some
from . import beacon

_BUNDLES = (*(f"bootstrap/ssr/{name}" for name in ("ssr.js", "app.js", "ssr.mjs", "app.mjs")), "public/js/ssr.js")
# Bundlers put these first, and Node resolves them all before it runs a line.
_IMPORT = re.compile(
    r"""(?:\s|;|//[^\n]*\n|/\*.*?\*/|"use strict"|var __\w+ = [^\n]*\n)*"""
    r"""(?:import\b\s*(?:[\w$\s{},*]+?\bfrom\s*)?|(?:(?:const|var)\s[\w$\s{},:]+=\s*)?require\()["']([^"'\n]+)["']\)?""",
    re.DOTALL,
)
_BUILT_IN = re.compile(
    r"(assert|async_hooks|buffer|child_process|cluster|console|constants|crypto|dgram|diagnostics_channel|dns|domain"
    r"|events|fs|https?|http2|inspector|module|net|os|path|perf_hooks|process|punycode|querystring|readline|repl|stream"
    r"|string_decoder|sys|timers|tls|trace_events|tty|url|util|v8|vm|wasi|worker_threads|zlib|bun|_\w+)(/.*)?|\w+:.*|#.*"
)


def imports(source: str) -> Iterator[str]:
    found = _IMPORT.match(source)
    while found:
        yield found[1]
        found = _IMPORT.match(source, found.end())


def missing_packages(bundle: str) -> list[str]:
    scripts, missing = [bundle], set()
    for script in scripts:
        for name in imports(read_text(script, 1 << 27)):
            chunk = os.path.normpath(os.path.join(os.path.dirname(script), name))
            package = "/".join(name.split("/")[: 1 + name.startswith("@")])
            if name.startswith((".", "/")):
                scripts.extend({chunk} - {*scripts})
            elif not (_BUILT_IN.fullmatch(name) or _is_installed(package, os.path.dirname(os.path.realpath(script)))):
                missing.add(package)
    return sorted(missing)


def _is_installed(package: str, directory: str) -> bool:
    parent = os.path.dirname(directory)
    return os.path.isdir(f"{directory}/node_modules/{package}") or (
        parent != directory and _is_installed(package, parent)
    )


def bundle_of(release: str) -> str | None:
    configured = re.search(r"(?s)\n  'inertia' => .*?\n      'bundle' => '([^'\n]+)'", beacon.cached_config(release))
    names = [*(configured.groups() if configured else ()), *_BUNDLES]
    return next(filter(os.path.isfile, (os.path.join(release, name) for name in names)), None)


def require_runnable(release: str, live: str, is_running: bool) -> None:
    """A live server that runs with the same lack has some other way, such as NODE_PATH or Bun's own installs."""
    bundle, before = bundle_of(release), bundle_of(live)
    if before and not bundle:
        raise Failure(
            "Inertia's SSR server would not start: the new release has no bundle in bootstrap/ssr.",
            "Build it, as with a `build:ssr` script in package.json. Or stop `inertia:start-ssr` in its manager first.",
        )
    missing = missing_packages(bundle) if bundle else []
    if missing and not (is_running and before and missing_packages(before)):
        raise Failure(
            f"Inertia's SSR server would not start: its bundle imports {some(missing)}, and no node_modules has that.",
            "Put them into the bundle, with `ssr: { noExternal: true }` in vite.config.js. "
            'Or install them on the server, in a hook with after = "build" and run = "npm ci".',
        )
