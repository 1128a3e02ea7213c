"""A `.env` file on this machine."""

import os
from pathlib import Path
from typing import NamedTuple

from deployer.agent import envfile
from deployer.agent.failure import Failure

LARGEST_FILE = 1 << 18
_CURLY_QUOTES = ("\u201c", "\u201d", "\u201e", "\u2018", "\u2019", "\u00ab")


class Difference(NamedTuple):
    """Names only: a value is never shown."""

    added: list[str]
    changed: list[str]
    removed: list[str]


def read(path: Path) -> str:
    """The text as Laravel can read it: UTF-8 without a byte order mark, and with Unix line ends."""
    if not path.is_file():
        raise Failure(f"There is no file {path}.", "Name it with --file, or fetch the server's with `invoke env-pull`.")
    if path.stat().st_size > LARGEST_FILE:
        raise Failure(f"{path} is larger than 256 kB.", "Check that it is the right file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failure(f"{path.name}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    # Laravel would take these without a word, as part of the value.
    for entry in envfile.entries(text):
        if entry.value.startswith(_CURLY_QUOTES) and entry.value.endswith((*_CURLY_QUOTES, "\u00bb")):
            written = text.split("\n")[entry.line - 1].partition("=")[2].strip()
            if written.startswith(_CURLY_QUOTES):
                message = f"{path.name}, line {entry.line}: the value of {entry.name} is in curly quotes."
                raise Failure(message, 'Use straight ones: ".')
    if not envfile.parse(text, path.name):
        raise Failure(f"{path} has no settings.", "Check that it is the right file.")
    return text


def compare(local: str, remote: str) -> Difference:
    """What pushing `local` would do to `remote`, which may have lines that Laravel cannot read."""
    new = envfile.parse(local)
    old = {entry.name: entry.value for entry in envfile.entries(remote) if entry.name in new or not entry.mistake}
    changed = [name for name in new if name in old and new[name] != old[name]]
    return Difference([name for name in new if name not in old], changed, [name for name in old if name not in new])


def write_private(path: Path, content: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
