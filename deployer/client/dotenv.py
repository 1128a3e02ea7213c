"""A `.env` file on this machine."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from deployer.protocol import envfile
from deployer.protocol.failure import Failure

LARGEST_FILE = 1 << 18
_CURLY_QUOTES = ("\u201c", "\u201d", "\u201e", "\u2018", "\u2019", "\u00ab")
# A `#` right after a value, or in its place and not as the start of a remark.
_CUT_SHORT = re.compile(r"""\s*[^\s#"'][^\s#]*#|#\S""")


class Difference(NamedTuple):
    """Names only: a value is never shown."""

    added: list[str]
    changed: list[str]
    removed: list[str]


def read(path: Path) -> str:
    """The text as Laravel can read it: UTF-8 without a byte order mark, with Unix line ends and no open comment."""
    if not path.is_file():
        raise Failure(f"There is no file {path}.", "Name it with --file, or fetch the server's with `invoke env-pull`.")
    if path.stat().st_size > LARGEST_FILE:
        raise Failure(f"{path} is larger than 256 kB.", "Check that it is the right file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failure(f"{path.name}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    lines = text.split("\n")
    for entry in envfile.entries(text):
        # Laravel would misread these without a word.
        if entry.is_bare:
            fix = "Write each value on the line of its name. Start a comment with #."
            raise Failure(f"{path.name}, line {entry.line}: this is not NAME=value.", fix)
        value = f"{path.name}, line {entry.line}: the value of {entry.name}"
        written = lines[entry.line - 1].partition("=")[2]
        if written.strip().startswith(_CURLY_QUOTES) and is_in_curly_quotes(entry.value):
            raise Failure(f"{value} is in curly quotes.", 'Use straight ones: ".')
        if not entry.mistake and not written.strip().startswith(("'", '"')) and (what := invisible_edge(entry.value)):
            raise Failure(f"{value} {what}.", "Delete it. If it is meant, put the value in quotes.")
        if not entry.mistake and _CUT_SHORT.match(written):
            raise Failure(
                f"{value} has a # and no quotes, so Laravel cuts it off there.",
                f"Write {entry.name}='the whole value'. If a comment is meant, put a space before the #.",
            )
    if not envfile.parse(text, path.name):
        raise Failure(f"{path} has no settings.", "Check that it is the right file.")
    return envfile.close_comments(text)


def is_in_curly_quotes(value: str) -> bool:
    return value.startswith(_CURLY_QUOTES) and value.endswith((*_CURLY_QUOTES, "\u00bb"))


def invisible_edge(value: str) -> str | None:
    """Such as the no-break space that comes with a key copied from a web page."""
    found = (each for each in value[:1] + value[-1:] if not each.isascii() and not each.isprintable())
    return next((f"begins or ends with an invisible character, U+{ord(each):04X}" for each in found), None)


def settings(text: str) -> dict[str, str]:
    """Also of a file that Laravel cannot read. A line that is not NAME=value is left out: it could be a secret."""
    return {entry.name: entry.value for entry in envfile.entries(text) if entry.is_setting}


def compare(local: str, remote: str) -> Difference:
    """What pushing `local` would do to `remote`, which may have lines that Laravel cannot read."""
    new, old = settings(local), settings(remote)
    changed = [name for name in new if name in old and new[name] != old[name]]
    return Difference([name for name in new if name not in old], changed, [name for name in old if name not in new])


def write_private(path: Path, content: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
