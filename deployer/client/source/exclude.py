"""What stays behind: the user's `exclude` patterns, and files that belong to one machine."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import parents

if TYPE_CHECKING:
    from pathspec import RegexPattern

SQLITE_HEADER = b"SQLite format 3\0"
SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")

_LOCAL = r"""
    (?:.*/)?\.git
  | (?!vendor/)(?:.*/)?\.env(?:[-._~][^/]*)?(?<!\.example)(?<!\.sample)(?<!\.dist)(?<!\.template)(?<!\.encrypted)
  | bootstrap/cache/.+
  | public/hot
  | auth\.json
  | deploy\.toml
"""
_WORKING = r"""
  | (?!vendor/|public/)(?:.*/)?node_modules
  | public/storage
"""
_DATABASE = re.compile(r"(?!vendor/).*\.sqlite3?(?:-wal|-shm|-journal)?", re.DOTALL)


class Rules:
    """Asked about each path from the top down. What is below a directory that stays behind is never asked about."""

    def __init__(
        self, exclude: Sequence[str], *, working_directory: bool = False, tracked: Collection[str] = ()
    ) -> None:
        # Only git can tell the app's own files in a working directory's storage/ from a laptop's logs and uploads.
        self._stored = {part for path in tracked for part in (path, *parents(path))} if working_directory else None
        self._local = re.compile(_LOCAL + (_WORKING if working_directory else ""), re.DOTALL | re.VERBOSE)
        lines = [line.strip() for line in exclude]
        self._patterns = [_compile(line) for line in reversed(lines) if line and not line.startswith("#")]
        self.withheld: list[str] = []

    def allow(self, path: str, is_dir: bool) -> bool:
        verdict = self._verdict(f"{path}/" if is_dir else path) if self._patterns else None
        if verdict is False:
            return False
        is_stray = self._stored is not None and path.startswith("storage/") and path not in self._stored
        if is_stray or self._local.fullmatch(path) or (not is_dir and verdict is None and _DATABASE.fullmatch(path)):
            self.withheld.append(path)
            return False
        return True

    def may_be_database(self, path: str, size: int) -> bool:
        """SQLite files go by any name, but hold whole pages. A package's, or one named with `!`, is shipped."""
        return size > 0 and size % 512 == 0 and not path.startswith("vendor/") and not self._verdict(path)

    def _verdict(self, path: str) -> bool | None:
        """Whether the last pattern that names this very path keeps it.

        pathspec's own verdict counts a match of a parent too: `!database` would ship the SQLite file in there.
        """
        path = path.replace("\n", "\0")  # Its wildcards stop at a newline.
        for pattern in self._patterns:
            found = pattern.match_file(path)
            if found and found.match.end() == len(path):
                return not pattern.include
        return None


def _compile(line: str) -> RegexPattern:
    """For paths in which directories end in a slash."""
    from pathspec import GitIgnoreSpec

    pattern = re.sub(r"^(!?)\./", r"\1/", line)
    # The same to git. As written, pathspec takes `a/**` to match `a` itself, and ends a lone `*` after one character.
    pattern = re.sub(r"/\*\*(/?)$", r"/**/*\1", pattern)
    pattern = re.sub(r"^(!?)(?:/?\*\*/)*\*\*?(/?)$", r"\1?*\2", pattern)
    try:
        return GitIgnoreSpec.from_lines([pattern]).patterns[0]
    except (re.error, ValueError) as error:
        why = f": {error.msg}" if isinstance(error, re.error) else ""
        raise Failure(f"The exclude pattern {line!r} is not valid{why}.", "Write it as in .gitignore.") from None
