"""The settings that `env-set` and `env-unset` are given. No message quotes what may be a value."""

import difflib
import re
import select
import sys
import termios
from collections.abc import Mapping, Sequence

from deployer.client import dotenv
from deployer.protocol.failure import Failure

_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_FORM = "Write NAME=value, with no space around the =, and quote a value that has spaces. NAME alone asks for it."
_LONGEST_TYPED = 1000  # A terminal silently cuts a line, on macOS at 1,024 bytes.


def to_set(words: Sequence[str]) -> dict[str, str | None]:
    given: dict[str, str | None] = {}
    for number, word in enumerate(words, 1):
        name, has_value, value = word.partition("=")
        # A lone word after others is more likely a piece of a value, unless it is spelled like a setting.
        if not _NAME.fullmatch(name) or not (has_value or number == 1 or name.isupper()):
            raise Failure(f"Word {number} of `env-set` is not NAME=value. Nothing was changed.", _FORM)
        if name in given:
            raise Failure(f"{name} is given twice. Nothing was changed.", "Give it once.")
        if dotenv.is_in_curly_quotes(value):
            raise Failure(f"The value of {name} is in curly quotes.", "Use straight ones, or leave the value out.")
        given[name] = value if has_value else None
    unasked = [name for name, value in given.items() if value is None]
    is_terminal = bool(sys.stdin and sys.stdin.isatty())
    if len(unasked) > 1 and not is_terminal:
        raise Failure("Standard input can give only one value. Nothing was changed.", _FORM)
    for name in unasked:
        given[name] = _ask(name) if is_terminal else _read()
        if not given[name]:
            raise Failure(f"No value was given for {name}. Nothing was changed.", f"To make it empty, write {name}=.")
    for name, text in given.items():
        _require_text(name, text or "")
    return given


def _ask(name: str) -> str:
    from deployer.transport import prompt

    typed = prompt.ask(f"Value of {name} (not shown): ") or b""
    if _discard_pasted_lines() or len(typed) > _LONGEST_TYPED:
        fix = f"Send it from a file: `invoke env-set {name} < FILE`."
        raise Failure(f"The value of {name} is more than one line of {_LONGEST_TYPED:,} bytes.", fix)
    return typed.decode(errors="surrogateescape")


def _discard_pasted_lines() -> bool:
    """They would go to the shell, and into its history."""
    has_more = bool(select.select([sys.stdin], [], [], 0.1)[0])
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return has_more


def _read() -> str:
    """Less the line end that `echo` and editors add."""
    content = sys.stdin.buffer.read(dotenv.LARGEST_FILE + 1) if sys.stdin else b""
    return content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").rstrip("\n")


def _require_text(name: str, value: str) -> None:
    if re.search("[\0\ud800-\udfff]", value):
        raise Failure(f"The value of {name} is not UTF-8 text.", "Save it as UTF-8, or encode it with base64.")
    if what := dotenv.invisible_edge(value):
        raise Failure(f"The value of {name} {what}.", "Delete it. If it is meant, `env-push` takes it in quotes.")
    if len(value.encode()) > dotenv.LARGEST_FILE // 2:
        raise Failure(f"The value of {name} is larger than 128 kB.", "Keep it in a file, and set that file's path.")


def to_unset(words: Sequence[str]) -> dict[str, str | None]:
    names = [name.strip() for word in words for name in word.split(",") if name.strip()]
    if not all(map(_NAME.fullmatch, names)):
        raise Failure("`env-unset` takes the names of settings, without values. Nothing was changed.")
    return dict.fromkeys(names)


def require_removable(edits: Mapping[str, str | None], files: Sequence[Mapping[str, str]], force: bool) -> None:
    known = sorted({name for file in files for name in file})
    for name in (name for name, value in edits.items() if value is None):
        if name not in known:
            close = difflib.get_close_matches(name.upper(), known, 1)
            fix = f"Did you mean {close[0]}?" if close else "`invoke env-pull` fetches the server's file."
            raise Failure(f"The server's .env has no {name}. Nothing was changed.", fix)
        users = {user for file in files for user, value in file.items() if f"${{{name}}}" in value} - edits.keys()
        if users and not force:
            raise Failure(
                f"{name} is used in the value of {', '.join(sorted(users))}, as ${{{name}}}.",
                "Change or remove that first, or add --force.",
            )
