"""Changing single settings of a `.env` file, and leaving every other line as it is."""

from __future__ import annotations

import re
from typing import Mapping

from . import envfile

_BARE = re.compile(r"[\w.,:/@+=%-]*", re.ASCII)
_ESCAPED = {ord(plain): f"\\{letter}" for plain, letter in zip('\n\r\t\f\v"\\$', 'nrtfv"\\$')}
_REMARK = re.compile(r"""[^=]*=\s*(?:"(?:\\.|[^"\\])*"|'[^']*'|[^\s#"']*)([ \t]+#[^"\r\n]*)\s*""")


def written(value: str) -> str:
    """So that Laravel reads exactly that text, with no `${NAME}` expanded."""
    return value if _BARE.fullmatch(value) else f'"{value.translate(_ESCAPED)}"'


def apply(text: str, edits: Mapping[str, str | None]) -> str:
    """None removes a setting. One that the file has twice is changed in both places."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text.lstrip("\ufeff"))
    ending = "\r\n" if "\r\n" in text else "\n"
    missing = {name: value for name, value in edits.items() if value is not None}
    for entry in envfile.entries(text):
        if entry.name in edits:
            value, remark = edits[entry.name], _REMARK.fullmatch(lines[entry.line - 1])
            new = "" if value is None else f"{entry.name}={written(value)}{remark[1] if remark else ''}{ending}"
            lines[entry.line - 1 : entry.line - 1 + entry.lines] = [new, *[""] * (entry.lines - 1)]
            missing.pop(entry.name, None)
    for entry in envfile.entries(text):  # A reference sees only the lines above it.
        for name in [name for name in missing if f"${{{name}}}" in entry.value and entry.name not in edits]:
            lines[entry.line - 1] = f"{name}={written(missing.pop(name))}{ending}{lines[entry.line - 1]}"
    kept = "".join(lines)
    if missing and kept and not kept.endswith(("\r", "\n")):
        kept += ending
    return envfile.close_comments(kept + "".join(f"{name}={written(new)}{ending}" for name, new in missing.items()))
