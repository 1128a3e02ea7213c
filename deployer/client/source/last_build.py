"""The output of a project's last asset build, kept on this machine for as long as its inputs stay the same."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace

from deployer.client.source import build_inputs, directory
from deployer.client.source.build_inputs import Inputs
from deployer.client.source.files import Source
from deployer.config.load import Project
from deployer.config.locate import cache_file
from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import LINK, Entries, Entry, is_within
from deployer.protocol.files.manifest import replacing

_VERSION = 1
# Other commands may be run for more than their output.
_PACKAGE_MANAGER = re.compile(r"\s*(npm|pnpm|yarn|bun) [\w:=./ -]+")
# A package that lies outside the repository is in no commit, and no lock file pins it.
_LINKED_PACKAGE = re.compile(rb'"(file|link|portal):(\.\.|/|~)')


def may_be_reused(project: Project, whole: Source, commands: list[str]) -> bool:
    is_plain = all(_PACKAGE_MANAGER.fullmatch(part) for command in commands for part in command.split("&&"))
    has_links = whole.has("package.json") and _LINKED_PACKAGE.search(whole.read("package.json"))
    return project.config.build.reuse and is_plain and not has_links


class LastBuild:
    def __init__(self, project: Project, whole: Source, commands: list[str]) -> None:
        """All that needs no answer from a host is looked at here, while that is on its way."""
        self._project, self._whole, self._commands = project, whole, commands
        self._home = cache_file("assets", f"{project.root}\0{project.stage}")
        self._ignored = build_inputs.ignored_files(project.root, project.config.build.include)
        self._usable: tuple[Inputs, str, Entries] | None = None
        with suppress(OSError, ValueError, LookupError, TypeError, Failure):
            record = json.loads((self._home / "record.json").read_bytes())
            seen = Inputs(**record["seen"])
            if record["version"] == _VERSION and record["sources"] == self._sources(seen):
                found = directory.read(str(self._home / "files"), lambda *_: True)
                files = {path: Entry(*entry) for path, entry in record["files"].items()}
                if all(found[path].digest == entry.digest for path, entry in files.items()):
                    self._usable = seen, record["environment"], files

    def laid_over(self, source: Source, env: Mapping[str, str]) -> Source | None:
        """None unless a build would now give the same."""
        if not self._usable:
            return None
        seen, environment, files = self._usable
        if environment != seen.environment(env):
            return None
        result = replace(source, entries=dict(source.entries), origins=dict(source.origins))
        for path, entry in files.items():
            result.add(path, entry)
            if not entry.is_dir:
                result.origins[path] = str(self._home / "files" / path)
        return result

    def keep(self, built: Source, outputs: list[str], seen: Inputs, env: Mapping[str, str]) -> None:
        files = {
            path: entry.unseen()
            for path, entry in sorted(built.entries.items())
            if path not in built.origins and is_within(path, outputs)
        }
        # A build may write some of these, but not .env.
        before, now = self._ignored, build_inputs.ignored_files(self._project.root, self._project.config.build.include)
        was_edited = any(before.get(path) != now.get(path) for path in {*before, *now} if path.startswith("."))
        if was_edited or any(entry.mode == LINK for entry in files.values()):
            return
        self._ignored = now
        with suppress(OSError):  # A read-only home costs only time.
            shutil.rmtree(self._home, ignore_errors=True)
            self._home.mkdir(0o700, parents=True)
            for path, entry in files.items():
                target = self._home / "files" / path
                (target if entry.is_dir else target.parent).mkdir(parents=True, exist_ok=True)
                if not entry.is_dir:
                    content = built.read(path)
                    seen.has_commit = seen.has_commit or (built.commit or "")[:7].encode() in content
                    target.write_bytes(content)
            record = {"version": _VERSION, "seen": asdict(seen), "files": files}
            record |= {"sources": self._sources(seen), "environment": seen.environment(env)}
            with replacing(str(self._home / "record.json")) as file:
                file.write(json.dumps(record).encode())

    def _sources(self, seen: Inputs) -> str:
        settings = self._project.config.build
        chosen = [self._commands, settings.include, settings.exclude, settings.vite]
        return build_inputs.digest(seen.committed(self._whole), sorted(self._ignored.items()), chosen)
