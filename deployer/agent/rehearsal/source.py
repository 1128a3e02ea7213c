"""The files of the release that is rehearsed: which are new, and where they name something."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Collection, Iterator

from ...protocol.cuts import read_text
from ...protocol.files.entries import Entries

# Elsewhere, and in such folders, a .php file may be a template for a generator, or a test's bad input.
_LARAVELS = ("routes/", "app/", "bootstrap/", "config/", "database/", "lang/", "public/", "resources/")
NOT_RUN = re.compile(r"(^|/)(node_modules|[Ss]tubs?|[Tt]ests?|[Ff]ixtures)/|^vendor/")


class Source:
    def __init__(self, directory: str, files: Entries, live: Entries) -> None:
        self._directory, self.files, self._live = directory, files, live
        self.has_baseline = bool(live)
        self._texts: dict[str, str] = {}

    @cached_property
    def php(self) -> list[str]:
        found = [path for path in self.files if path.endswith(".php") and not NOT_RUN.search(path)]
        return sorted(found, key=lambda path: (not path.startswith("routes/"), path))

    @cached_property
    def views(self) -> list[str]:
        return [path for path in self.php if path.endswith(".blade.php")]

    @cached_property
    def changed(self) -> list[str]:
        """The PHP files that Laravel may run, and that the live release is not known to have as they are."""
        new = (path for path in self.php if not self.files[path].same(self._live.get(path)))
        return [
            path for path in new if path.startswith(_LARAVELS) or (path.endswith(".blade.php") and "views/" in path)
        ]

    @cached_property
    def has_removed_code(self) -> bool:
        return any(path.endswith(".php") and ".blade." not in path for path in self._live.keys() - self.files.keys())

    @property
    def may_lack_classes(self) -> bool:
        """That the live release has."""
        lock = self.files.get("composer.lock")
        return self.has_removed_code or not (lock.same(self._live.get("composer.lock")) if lock else self.has_baseline)

    def naming(self, word: str, among: Collection[str] | None = None) -> Iterator[tuple[str, str]]:
        """The files that have that word, each with its text."""
        pattern = _whole(word)
        for path in self.php if among is None else among:
            text = self._texts.get(path) or self._texts.setdefault(path, read_text(f"{self._directory}/{path}"))
            if word in text and pattern.search(text):
                yield path, text

    def place_of(self, word: str, beside: str, besides: str) -> tuple[str, int] | None:
        """The line that names `word`, if possible with `beside`, in any file but one."""
        lines, named, also = [], _whole(word).search, _whole(beside).search
        for order, (path, text) in enumerate(self.naming(word)):
            for number, line in enumerate(text.splitlines(), 1):
                if path != besides and (named(line) or f"'{beside}'" in line):
                    lines.append((not also(line), not named(line), line.startswith("use "), order, path, number))
        return min(lines)[-2:] if lines else None


def _whole(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
