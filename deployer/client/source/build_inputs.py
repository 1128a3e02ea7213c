"""What an asset build depends on. Everything does, except PHP and Composer files that it is seen to leave alone."""

import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deployer.client.source import git
from deployer.client.source.files import Source
from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import parents

# Tools read these by themselves. One that ends in an underscore is a prefix.
_USUAL_VARIABLES = ("VITE_", "MIX_", "APP_", "ASSET_URL", "NODE_", "BROWSERSLIST", "BROWSERSLIST_", "SENTRY_", "CI")
# A time in 2001 that is this process's own, so that a deploy beside it cannot hide a read.
_ARMED_NS = (10**9 + os.getpid()) * 10**9
_COMPOSERS = ("composer.json", "composer.lock")
_SCRIPT = re.compile(r"\.([cm]?[jt]s|sh)$|(^|/)(package\.json|\.npmrc)$")
_SETTINGS = re.compile(r"\.(css|pcss|scss)$|\.config\.\w+$|^[^/]*\.[cm]?[jt]s$|^package\.json$")
_READS_ENVIRONMENT = re.compile(r"process\.env|loadEnv|envPrefix|\$\{?[A-Z]")
# Git-ignored, and either written all the time or pinned by a lock file.
_NO_INPUT = re.compile(
    r"(^|/)(node_modules|__pycache__|\.DS_Store)(/|$)|\.(sqlite[-\w]*|log)$"
    r"|^(vendor|storage|public|bootstrap|deploy\.toml|\.(?!env|npmrc|yarnrc)[^/]*)(/|$)"
)


@dataclass
class Inputs:
    """Paths are from the app's directory."""

    variables: list[str]
    opened: list[str]  # PHP files, and directories that were listed or that the build's settings name.
    unopened: list[str]  # The other directories with PHP in them.
    has_commit: bool  # It asked git, or its output names the commit.

    def committed(self, source: Source) -> str:
        opened, unopened = set(self.opened), set(self.unopened)

        def counts(path: str) -> bool:
            if not _is_watched(path) or "artisan" in opened:  # An app that boots may depend on any of it.
                return True
            above = list(parents(path))
            is_in_new_top = bool(above) and above[-1] not in unopened
            return path in opened or not opened.isdisjoint(above) or is_in_new_top

        # The whole repository, since a build may reach beyond the app.
        rows = git.run(source.directory, "ls-tree", "-r", "-z", source.commit or "", ":/").split("\0")
        return digest([row for row in rows if counts(row.partition("\t")[2])], self.has_commit and source.commit)

    def environment(self, env: Mapping[str, str]) -> str:
        prefixes = tuple(name for name in self.variables if name.endswith("_"))
        values = sorted((name, env[name]) for name in env if name in self.variables or name.startswith(prefixes))
        node = shutil.which("node", path=env.get("PATH"))
        return digest(values, node and [os.path.realpath(node), os.path.getsize(node)])


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def ignored_files(root: Path, included: Iterable[str]) -> dict[str, tuple[int, int]]:
    """The size and time of each file outside git that a build could read, or that `include` takes as it finds it."""
    listed = git.run(str(root), "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    tops = [path.rstrip("/") for path in listed.split("\0") if path and not _NO_INPUT.search(path)]
    found = {}
    for top in [*tops, *included, "vendor/composer/installed.json"]:
        for path in [root / top, *(root / top).rglob("*")]:
            with suppress(OSError):  # What we cannot read, a build cannot either.
                if stat.S_ISREG((status := path.stat()).st_mode):
                    found[str(path.relative_to(root))] = status.st_size, status.st_mtime_ns
    return found


class Watch:
    """Sees which PHP files a build opens, whatever program does it, by their access times."""

    def __init__(self, source: Source, directory: Path) -> None:
        self._source, self._directory = source, directory
        files = ["artisan", *filter(_is_watched, source.paths())]
        self._folders = {parent for path in files for parent in parents(path)}
        self._paths, self._head = [*files, *self._folders], ""
        with suppress(Failure):  # A clean checkout is no repository.
            self._head = git.run(str(directory), "rev-parse", "--absolute-git-dir").removesuffix("\n") + "/HEAD"
        self._armed: set[str] = set()
        if all(_records_access(directory / path) for path in ["artisan", *sorted(self._folders)[:1]]):
            self._armed = {path for path in filter(None, [*self._paths, self._head]) if _arm(directory / path)}

    def inputs(self, commands: list[str]) -> Inputs:
        """Once the build has ended."""
        opened = {path for path in self._paths if self._was_opened(path)}
        asked_git = bool(self._head) and self._was_opened(self._head)
        if self._head:
            with suppress(Failure):  # Or git would read all those files again at each look.
                git.run(str(self._directory), "update-index", "-q", "--refresh")
        # A directory that has no files yet cannot be seen to be opened.
        for text in self._texts(_SETTINGS):
            opened.update(path.rstrip("/") for path in re.findall(r"""['"`](?:\.\.?/)*(\w[\w-]*/[\w/-]*)""", text))
        scripts = [text for text in self._texts(_SCRIPT) if _READS_ENVIRONMENT.search(text)]
        text = "\n".join([*commands, *scripts])
        named = {*re.findall(r"\b[A-Z][A-Z\d_]+\b", text), *re.findall(r"\benv(?:\.|\[['\"])(\w+)", text)}
        return Inputs(sorted({*_USUAL_VARIABLES, *named}), sorted(opened), sorted(self._folders - opened), asked_git)

    def _was_opened(self, path: str) -> bool:
        return path not in self._armed or not _is_armed(self._directory / path)

    def _texts(self, pattern: re.Pattern[str]) -> Iterable[str]:
        paths = [path for path in self._source.paths() if pattern.search(path) and not path.startswith("public/")]
        return self._source.texts(paths).values()


def _is_watched(path: str) -> bool:
    is_php = path.endswith(".php") and not path.endswith(".blade.php")
    return path in _COMPOSERS or (is_php and "/" in path and not path.startswith(("resources/", "../")))


def _arm(path: Path) -> bool:
    """Even under `relatime`, the next read updates an access time that is older than the file."""
    with suppress(OSError):
        if not path.is_symlink():
            os.utime(path, ns=(_ARMED_NS, path.stat().st_mtime_ns))
    return _is_armed(path)


def _is_armed(path: Path) -> bool:
    try:
        return path.lstat().st_atime_ns == _ARMED_NS
    except OSError:
        return False


def _records_access(path: Path) -> bool:
    """Tried twice, since a network file system may record only the read that misses its cache."""
    for _ in range(2):
        if not _arm(path):
            return False
        os.listdir(path) if path.is_dir() else path.read_bytes()
        if _is_armed(path):
            return False
    return True
