"""Reading `.env` files as Laravel does, and telling which values are secrets."""

from __future__ import annotations

import hashlib
import re
from typing import Iterator, NamedTuple

from .cuts import read_text
from .failure import Failure

_SECRET_NAME = re.compile(r"KEY|SECRET|PASS|PWD|TOKEN|CREDENTIAL|AUTH|DSN|PRIVATE|SALT|WEBHOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")
_BLANK = " \t\n\v\0"
_NAME = re.compile(r"""(?:export[ \t]+)?(["']?)([\w.]+)\1""")
_VALUE = re.compile(r"""(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(?!["'])([^\s#]*))\s*(?:#.*)?""", re.DOTALL | re.ASCII)
_BEFORE_COMMENT = re.compile(r"""(\s*|[^=#]*=\s*(?:"(?:\\.|[^"\\])*"|'[^']*'|(?!["'])[^\s#]*)\s*)#""")
_CUT_AT_HASH = re.compile(r"""(?m)^([^=#\n]+)=[ \t]*([^\s"'#]*#\S+)""")
_ESCAPES = dict(zip('nrtfv"\\$', '\n\r\t\f\v"\\$'))
# Builds bake these into the assets, so they are public.
ASSET_PREFIXES = ("VITE_", "MIX_", "ASSET_URL", "APP_URL")


class Entry(NamedTuple):
    line: int
    name: str
    value: str  # With `${NAME}` left as written.
    mistake: tuple[str, str] | None = None  # What Laravel would trip over, and the fix. Neither quotes the line.
    lines: int = 1
    is_bare: bool = False  # A word with no `=`. Laravel reads it as a name, but it may be the value of the line above.

    @property
    def is_setting(self) -> bool:
        return not self.is_bare and bool(_NAME.fullmatch(self.name))


def entries(text: str) -> Iterator[Entry]:
    lines = enumerate(_lines(text), 1)
    for number, line in lines:
        is_open = _opens(_without_comment(line))
        while is_open and (following := next(lines, None)):
            line, is_open = f"{line}\n{following[1]}", not (following[1] == '"' or _quotes(following[1]))
        if is_open:
            mistake = "a quote is never closed, so Laravel ignores the rest of the file", "Close the quote."
            yield _entry(number, line.partition("\n")[0])._replace(mistake=mistake)
            yield from entries(line.partition("\n")[2])
        elif line.strip(_BLANK)[:1] not in ("", "#"):
            yield _entry(number, line)._replace(lines=line.count("\n") + 1)


def _opens(line: str) -> bool:
    """Whether it begins a value of several lines."""
    return '="' in line and _quotes(line) < 2


def _without_comment(line: str) -> str:
    commented = _BEFORE_COMMENT.match(line)
    return commented[1] if commented else line


def open_comments(text: str) -> list[int]:
    """The lines whose comment has a lone `="` with a setting after it. Most versions of Laravel take that quote to
    open a value, and drop every line up to the next quote.
    """
    found = list(entries(text))
    lines, last = _lines(text), max((entry.line for entry in found), default=0)
    within = {entry.line + offset for entry in found for offset in range(1, entry.lines)}
    return [
        number
        for number, line in enumerate(lines[: max(last - 1, 0)], 1)
        if number not in within and _opens(line) and not _opens(_without_comment(line))
    ]


def close_comments(text: str) -> str:
    pieces = re.split(r"(\r\n?|\n)", text)
    for number in open_comments(text):
        pieces[2 * (number - 1)] += ' "'
    return "".join(pieces)


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.lstrip("\ufeff"))


def _quotes(line: str) -> int:
    return len(re.findall(r'(?<=[^\\])"', line.replace("\\\\", "")))


def _entry(number: int, line: str) -> Entry:
    left, equals, right = line.partition("=")
    named, written = _NAME.fullmatch(left.strip(_BLANK) if equals else left), right.strip(_BLANK)
    if not named:
        fix = "Write NAME=value, with letters, digits and _ in the name. Start a comment with #."
        return Entry(number, left, written, ("this is not NAME=value", fix))
    name, found = named[2], _VALUE.fullmatch(written)
    if not found:
        what = "a stray or missing quote" if written[0] in "\"'" else "a space, and no quotes around it"
        fix = f'Write {name}="the whole value", in straight quotes, with \\" for a quote inside.'
        return Entry(number, name, written, (f"the value of {name} has {what}", fix))
    if found[1] is None:
        return Entry(number, name, found[2] or found[3] or "", is_bare=not equals)
    if set(re.findall(r"(?s)\\(.)", found[1])) - set(_ESCAPES):
        fix = "Double the backslash, or use single quotes."
        return Entry(number, name, found[1], (f"the value of {name} has a backslash that escapes nothing", fix))
    return Entry(number, name, re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], found[1]))


def parse(text: str, file: str = ".env") -> dict[str, str]:
    """Names and values. A line that Laravel cannot read is a failure that names it."""
    found = list(entries(text))
    for entry in found:
        if entry.mistake:
            raise Failure(f"{file}, line {entry.line}: {entry.mistake[0]}.", entry.mistake[1])
    return {entry.name: entry.value for entry in found}


def values(text: str) -> dict[str, str]:
    """Names and values, also of a file that Laravel could not read."""
    return {entry.name: entry.value for entry in entries(text)}


def expanded(text: str) -> dict[str, str]:
    """The settings, with each `${NAME}` replaced by what the lines above it give."""
    found: dict[str, str] = {}
    for entry in entries(text):
        if entry.is_setting:
            found[entry.name] = re.sub(r"\$\{([\w.]+)\}", lambda named: found.get(named[1], ""), entry.value)
    return found


def digest(text: str) -> str:
    """The same for two files that differ only in spelling. Keep it as private as the file: it can confirm a guess."""
    return hashlib.sha256(ascii(sorted(values(text).items())).encode()).hexdigest()


def secrets(text: str) -> list[str]:
    """Also those of a file that Laravel could not read."""
    # Line by line as well: a stray quote makes one value of the lines after it.
    found = [entry for part in (text, *text.splitlines()) for entry in entries(part)]
    named = [entry.value for entry in found if _SECRET_NAME.search(entry.name)]
    named += [below.name for above, below in zip(found, found[1:]) if below.is_bare and _awaits_secret(above)]
    named += [whole for name, whole in _CUT_AT_HASH.findall(text) if _SECRET_NAME.search(name)]
    return list(dict.fromkeys(named + [password for entry in found for password in _URL_PASSWORD.findall(entry.value)]))


def _awaits_secret(entry: Entry) -> bool:
    return entry.is_setting and not entry.value and bool(_SECRET_NAME.search(entry.name))


def secrets_in(path: str | None) -> list[str]:
    return secrets(read_text(path)) if path else []
