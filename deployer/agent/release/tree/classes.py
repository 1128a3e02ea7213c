"""What Composer's class map depends on: which classes are declared in which files."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Iterable

from ....protocol.files.entries import Entries, describe, read, walk

_SCANNED = (".php", ".inc", ".hh")
_GAP = rb"(?:\s|/\*(?:[^*]|\*(?!/))*\*/|(?://|\#)[^\n]*\n)"
# Skips whatever is not code (inline HTML, comments, strings, heredocs), and captures declarations.
_TOKEN = rb"""
  (?=[?/\#'"<]|\b[cCeEiInNtT]) (?:
    \?>.*?(?:<\?|\Z)
  | /\*[^*]*\*+(?:[^/*][^*]*\*+)*/
  | (?://|\#(?!\[)) (?:[^\r\n?]+|\?(?!>))*
  | '[^'\\]*(?:\\.[^'\\]*)*'
  | "[^"\\]*(?:\\.[^"\\]*)*"
  | <<<[ \t]*['"]?(\w+)['"]?\r?\n (?:[^\n]*\n)*? [ \t]*\1\b
  | (?<!\$)(?<!->)(?<!::) (
        (?i:namespace)\b GAP* [\w\\\x80-\xff]*
      | (?i:class|interface|trait|enum) GAP+ (?!extends\b|implements\b) [\w\x80-\xff]+
    )
  )
""".replace(b"GAP", _GAP)
# Should odd quoting ever hide a declaration from the pattern above, one at the start of a line still counts.
_LINE = rb"\n(?:(?:final|abstract|readonly) )*(?:namespace|class|interface|trait|enum) +\S+"


def declarations(code: bytes) -> str:
    """A hash that changes when the classes that PHP code declares do. Empty if it declares none."""
    found = _tokens(code) + re.findall(_LINE, code)
    return hashlib.sha1(b"\0".join(found)).hexdigest()[:16] if found else ""


def only_class(code: bytes) -> str | None:
    """The full name of the one class in a file of the usual shape: a namespace, then a class, each on a new line."""
    tokens, lines = b"\n".join(_tokens(code)), b"".join(re.findall(_LINE, code))
    found = re.fullmatch(rb"namespace ([\w\\]+)\n((?:class|interface|trait|enum) (\w+))", tokens)
    if found and re.fullmatch(rb"(\nnamespace %b;)?\n[a-z ]*%b\W*" % (re.escape(found[1]), found[2]), lines):
        return f"{found[1].decode()}\\{found[3].decode()}"
    return None


def _tokens(code: bytes) -> list[bytes]:
    return [name for _, name in re.findall(_TOKEN, b"?>" + code, re.DOTALL | re.VERBOSE) if name]


class Survey:
    """Looks at the files as they are on disk, since a hook may have changed them. Reads only those it has not met."""

    def __init__(self, root: str, files: Entries, known: dict[str, str]) -> None:
        self._root, self._files, self._known = root, files, known
        self._facts: dict[str, str] = {}
        self._provable = True
        self.by_digest: dict[str, str] = {}

    def declared(self, places: Iterable[str]) -> dict[str, str] | None:
        """What each file in these places declares, and which of them exist. None if they lead out of our sight."""
        for place in sorted(set(places)):
            self._look_at(place)
        return self._facts if self._provable else None

    def _look_at(self, place: str) -> None:
        path = os.path.normpath(os.path.join(self._root, place))
        if os.path.realpath(path) != path or not f"{path}/".startswith(f"{self._root}/"):
            self._provable = False
        elif os.path.isdir(path):
            self._facts[f"{place}/"] = ""
            walk(self._root, self._visit, path[len(self._root) + 1 :])
        elif os.path.isfile(path):
            self._facts[place] = declarations(read(path))

    def _visit(self, path: str, item: os.DirEntry[str]) -> bool:
        if item.is_symlink():
            if item.is_dir() or path.endswith(_SCANNED):
                self._provable = False
        elif path.endswith(_SCANNED) and item.is_file():
            location = f"{self._root}/{path}"
            entry = describe(location, item, self._files.get(path))
            assert entry
            declared = self._known.get(entry.digest)
            if declared is None:
                declared = declarations(read(location, entry.mode))
            self.by_digest[entry.digest] = declared
            if declared:
                self._facts[path] = declared
        return path != "vendor"
