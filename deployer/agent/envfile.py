"""Reading `.env` files, to keep their secrets out of all output."""

from __future__ import annotations

import re
from typing import Iterable

from .commands import read_text

MASK = "[hidden]"
_SHORTEST_SECRET = 6
# PHP's stack traces show the first 15 characters of each string argument.
_TRACE_WIDTH = 15
_SECRET_NAME = re.compile(r"KEY|SECRET|PASS|PWD|TOKEN|CREDENTIAL|AUTH|DSN|PRIVATE|SALT|WEBHOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")
_ENTRY = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?["']?(?P<name>[\w.]+)["']?[ \t]*=[ \t]*
        (?:"(?P<double>(?:\\.|[^"\\])*)"|'(?P<single>[^'\n]*)'|(?P<bare>[^#\n]*))""",
    re.MULTILINE | re.VERBOSE,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}


def parse(text: str) -> dict[str, str]:
    """Names and values, with `${NAME}` left as written."""
    values = {}
    for entry in _ENTRY.finditer(text.lstrip("\ufeff").replace("\r\n", "\n")):
        if entry["double"] is not None:
            values[entry["name"]] = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), entry["double"])
        else:
            values[entry["name"]] = entry["single"] if entry["single"] is not None else entry["bare"].strip()
    return values


def secrets(values: dict[str, str]) -> list[str]:
    named = [value for name, value in values.items() if _SECRET_NAME.search(name)]
    return named + [password for value in values.values() for password in _URL_PASSWORD.findall(value)]


def secrets_in(path: str | None) -> list[str]:
    return secrets(parse(read_text(path))) if path else []


def redact(text: str, hidden: Iterable[str]) -> str:
    for secret in sorted(hidden, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK).replace(secret[:_TRACE_WIDTH] + "...", MASK)
    # Laravel's own complaint about a malformed line quotes the value.
    return re.sub(r"(Failed to parse dotenv file\.[^\[\n]*)\[.*", rf"\1{MASK}", text)
