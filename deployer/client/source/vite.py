"""Recognising a Vite app, and how its assets are built."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from deployer.protocol.failure import Failure

if TYPE_CHECKING:
    from deployer.client.source.files import Source

SSR_OUTPUT = "bootstrap/ssr"
MIX_FILES = ("webpack.mix.js", "webpack.mix.cjs")
_CONFIGS = [f"vite.config.{extension}" for extension in ("js", "ts", "mjs", "mts", "cjs", "cts")]
_PACKAGE_PATH = re.compile(r"""["'`(]((?:\.\.?/)*vendor/[\w.-]+/[\w.-]+)""")
_COMMENT = re.compile(r"(?m)(?:^[ \t]*/?\*|(?:^|[ \t])//).*")
# Any other dot entry of node_modules may be a tool's cache, which `npm run dev` writes.
_INSTALL_RECORDS = (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml")
# Each lock file's package manager, and the install that keeps to it. Vite is a dev dependency.
_MANAGERS = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile --prod=false"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
    "bun.lockb": ("bun", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci --include=dev --no-audit --no-fund"),
    "package.json": ("npm", "npm install --include=dev --no-audit --no-fund --no-package-lock"),
}


def config_file(has: Callable[[str], bool]) -> str | None:
    return next(filter(has, _CONFIGS), None)


def output_of(source: "Source") -> str | None:
    """Where the app's assets are built to. None when it does not use Vite."""
    config = config_file(source.has)
    if not config:
        return None
    code = _COMMENT.sub("", source.read(config).decode(errors="replace"))
    named = re.search(r"""buildDirectory:\s*["'`]([^"'`]+)""", code)
    return f"public/{named[1].strip('/') if named else 'build'}"


def reader_of_vendor(source: "Source") -> str | None:
    """A stylesheet or build setting that names a file of a Composer package."""
    styles = [path for path in source.paths() if path.startswith(("resources/css/", "resources/sass/"))]
    settings = [*_CONFIGS, *(name.replace("vite", "tailwind") for name in _CONFIGS)]
    for path, text in source.texts([*filter(source.has, settings), *styles]).items():
        for named in _PACKAGE_PATH.findall(_COMMENT.sub("", text)):
            if posixpath.normpath(posixpath.join(posixpath.dirname(path), named)).startswith("vendor/"):
                return path
    return None


def has_manifest(source: "Source", output: str) -> bool:
    return source.has(f"{output}/manifest.json") or source.has(f"{output}/.vite/manifest.json")


def require_manifest(source: "Source") -> None:
    output = output_of(source)
    if output and not has_manifest(source, output):
        raise Failure(
            f"This is a Vite app, and the release would have no {output}/manifest.json: its pages would answer 500.",
            "Build the assets (`npm run build`) before the upload. "
            "If the app has none, or a hook builds them on the server, set `build.vite = false`.",
        )


def manager(has: Callable[[str], bool]) -> str:
    return next((program for lock, (program, _) in _MANAGERS.items() if has(lock)), "npm")


def uses_mix(has: Callable[[str], bool]) -> bool:
    return any(map(has, MIX_FILES))


def installs(script: str) -> bool:
    return bool(re.search(r"\b(npm|pnpm|yarn|bun) +(ci|i|install)\b", script))


def clean_install(has: Callable[[str], bool]) -> str | None:
    return next((command for lock, (_, command) in _MANAGERS.items() if has(lock)), None)


def install_command(directory: Path) -> str | None:
    """None when node_modules is there, and no older than the lock file."""
    lock = next((directory / name for name in _MANAGERS if (directory / name).is_file()), None)
    modules = directory / "node_modules"
    if not lock:
        return None
    signs = [path for path in modules.glob("*") if path.name in _INSTALL_RECORDS or path.name[0] != "."]
    installed = max((path.lstat().st_mtime for path in signs), default=0)
    # npm writes its lock file a moment after the packages.
    return _MANAGERS[lock.name][1] if lock.stat().st_mtime > installed + 2 else None
