"""Whether the code that a fault went through differs between two releases.

Files are too coarse for that: most releases change some file that every request loads. So it goes by parts: a
function, a constant, a property, an import, or a statement at the top of a file.
"""

from __future__ import annotations

import filecmp
import glob
import os
import re
from functools import cached_property
from typing import Iterator, NamedTuple

from ...protocol.cuts import read_text
from .faults import CLOSURE, JOB, Fault

_NOT_THE_APPS = {"vendor", "node_modules", "storage", "public", "tests", "bootstrap/cache", ".git"}
_TOKENS = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|/\*.*?\*/|(?://|#(?!\[))[^\n]*""", re.DOTALL)
_BEGINS = re.compile(r"[^\s{})\]]|\s*(public|protected|private|const|function\s+&?\w)")
_NAMED = re.compile(
    r"\s*(?:use\s[^;(]*?(\w+);|(?:\w+\s+)*?(?:function\s+&?(\w+)|(?:class|trait|interface|enum)\s+(\w+)"
    r"|const\s+(?:\S+\s+)?(\w+)\s*=)|(?:public|protected|private)[^$(]*\$(\w+))"
)
_VIEW = re.compile(r"/\*\*PATH (.*) ENDPATH\*\*/")


class Part(NamedTuple):
    name: str  # Empty for a statement.
    code: str  # Without comments and spacing.
    line: int


def parts(source: str) -> list[Part]:
    bare = _TOKENS.sub(lambda found: found[1] or "\n" * found[0].count("\n"), source)
    begun: list[tuple[int, list[str]]] = [(0, [])]
    for number, line in enumerate(bare.split("\n"), 1):
        if _BEGINS.match(line):
            begun.append((number, []))
        begun[-1][1].append(line)
    found = []
    for number, lines in begun:
        named = _NAMED.match("\n".join(lines[:1]))
        # The last part of a class has the class's closing brace too.
        code = "".join("".join(lines).split()).rstrip("}")
        found.append(Part(next(filter(None, named.groups())) if named else "", code, number))
    return found


def _has_word(text: str, word: str) -> bool:
    return bool(word and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _stem(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


class Changes:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old, new
        self._differences: dict[str, list[Part]] = {}

    def reach(self, fault: Fault) -> bool:
        """A part that it ran has changed, or one that such a part or its message names."""
        closures = [re.sub(CLOSURE, "", path, count=1) for path, _ in fault.frames if re.match(CLOSURE, path)]
        if any(not self._had_closure(code) or self._names_a_change(code, code) for code in closures):
            return True
        for path, line in self._frames(fault):
            source = read_text(f"{self._new}/{path}")
            if path.endswith(".blade.php"):
                text, is_changed = source, bool(self._differing(path))
            else:
                every = parts(source)
                part = [part for part in every if part.line <= line][-1]
                end = next((later.line - 1 for later in every if later.line > line), None)
                text, is_changed = "\n".join(source.split("\n")[part.line - 1 : end]), part in self._differing(path)
            is_own = not path.startswith("vendor/")
            if is_changed or (is_own and self._names_a_change(f"{path} {source}", text)):
                return True
        return self._names_a_change(fault.message, fault.message) or self._is_named(fault.missing_from_schema)

    def has_job(self, fault: Fault) -> bool:
        """Whether the job's own class has changed, or is new."""
        name = fault.name.partition("@")[0].replace("\\", "/").split("/", 1)[-1]
        return fault.what == JOB and any(f"/{path}".endswith(f"/{name}.php") for path in self._changed)

    def _had_closure(self, code: str) -> bool:
        cached = glob.glob(f"{glob.escape(self._old)}/bootstrap/cache/routes*.php")
        if not cached:
            return not any(path.startswith("routes/") for path in self._changed)
        # The cache has it as a PHP string.
        return re.sub(r"[\s\\]", "", code.replace(self._new, self._old)) in re.sub(
            r"[\s\\]", "", read_text(cached[0], 1 << 26)
        )

    def _frames(self, fault: Fault) -> Iterator[tuple[str, int]]:
        for path, line in dict.fromkeys((path, line) for path, line in fault.frames):
            view = _VIEW.search(read_text(path, 1000)) if "/views/" in path else None
            source = view[1] if view else path
            if source.startswith(f"{self._new}/") and not source.startswith(f"{self._new}/bootstrap/cache/"):
                yield source[len(self._new) + 1 :], line

    def _names_a_change(self, file: str, text: str) -> bool:
        """A member counts only in a file that knows its class. A config file or a view goes by its own name."""
        for path, changed in self._changed.items():
            if path.startswith("config/") or path.endswith(".blade.php"):
                key = re.escape(_stem(path)) + (r"[.'\"]" if path.startswith("config/") else r"['\"\]]")
                if re.search(rf"['\".\[]{key}", text):
                    return True
                continue
            if _stem(path).islower():  # It has no class, and only its functions and constants reach other files.
                changed = [part for part in changed if part.code.startswith(("function", "const"))]
            elif not _has_word(file, _stem(path)):
                continue
            if not path.startswith("database/migrations/") and any(_has_word(text, part.name) for part in changed):
                return True
        return False

    def _is_named(self, word: str) -> bool:
        """In a part that has changed, as a column is by a migration, a model or a query."""
        return any(_has_word(part.code, word) for changed in self._changed.values() for part in changed)

    def _differing(self, path: str) -> list[Part]:
        """The parts that only one of the two has."""
        if path not in self._differences:
            old, new = f"{self._old}/{path}", f"{self._new}/{path}"
            is_same = os.path.isfile(old) and os.path.isfile(new) and filecmp.cmp(old, new, shallow=False)
            before, after = ([], []) if is_same else (parts(read_text(old)), parts(read_text(new)))
            both = {part.code for part in before} & {part.code for part in after}
            self._differences[path] = [part for part in before + after if part.code not in both]
        return self._differences[path]

    @cached_property
    def _changed(self) -> dict[str, list[Part]]:
        paths = {path for release in (self._old, self._new) for path in _own_files(release)}
        return {path: self._differing(path) for path in paths if self._differing(path)}


def _own_files(release: str) -> Iterator[str]:
    for directory, inside, names in os.walk(release):
        prefix = f"{directory}/"[len(release) + 1 :]
        inside[:] = [name for name in inside if prefix + name not in _NOT_THE_APPS and name != "node_modules"]
        yield from (prefix + name for name in names if name.endswith(".php"))
