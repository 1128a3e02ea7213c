"""Keeping secrets out of all output: whole ones, and the pieces that a cut leaves of them."""

from __future__ import annotations

import re
from typing import Iterable, Sequence
from urllib.parse import unquote

from . import envfile
from .cuts import CUT

MASK = "[hidden]"
# To the last @: people leave an @ or a / in a password unescaped.
URL_LOGIN = re.compile(r"(://[^/:@\s]*:(?!\d+[/?#]))(\S+)(?=@)")
_SHORTEST_SECRET = 6
# PHP's stack traces show the first 15 characters of each string argument.
_TRACE_WIDTH = 15
# Laravel and Guzzle shorten texts too. Their marks are ordinary words, so it takes a longer piece to count.
_FOREIGN_CUT, _SHORTEST_FOREIGN_PIECE = r"(?= \(truncated|\.\.\.|\u2026)", 10


def hide(text: str, secrets: Iterable[str]) -> str:
    lines = _lines(secrets)
    for secret in lines:
        text = text.replace(secret, MASK).replace(secret[:_TRACE_WIDTH] + "...", MASK)
    # Laravel's own complaint about a malformed line quotes the value.
    text = re.sub(r"(Failed to parse dotenv file\.[^\[\n]*)\[.*", rf"\1{MASK}", text)
    for secret in lines:
        if secret[:_SHORTEST_FOREIGN_PIECE] in text:
            text = _hide_shortened(text, secret)
    pieces = text.split(CUT)
    for index in range(1, len(pieces)):
        before, after = pieces[index - 1], pieces[index]
        start, end = begun(before, lines), _ended(after, lines)
        pieces[index - 1] = before[: len(before) - start] + _mask(start)
        pieces[index] = _mask(end) + after[end:]
    return CUT.join(pieces)


def begun(text: str, secrets: Iterable[str]) -> int:
    """How many characters at the end of the text could be the start of a secret."""
    starts = (secret[:size] for secret in _lines(secrets) for size in range(1, len(secret)))
    return max((len(start) for start in starts if text.endswith(start)), default=0)


def secrets_in_url(url: str | None) -> list[str]:
    """Its password, and the values in its query that are named like secrets."""
    login = URL_LOGIN.search(url or "")
    query = (url or "").partition("?")[2].replace("&", "\n")
    found = [*([login[2]] if login else []), *envfile.secrets(query)]
    return [*found, *map(unquote, found)]


def _lines(secrets: Iterable[str]) -> list[str]:
    """Output is cut into lines, so a key of several lines is hidden line by line. The longest come first."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    return sorted((line for line in lines if len(line) >= _SHORTEST_SECRET), key=len, reverse=True)


def _ended(text: str, secrets: Sequence[str]) -> int:
    """How many characters at the start of the text could be the end of a secret, or its middle."""
    if any(text in secret for secret in secrets):
        return len(text)
    ends = (secret[-size:] for secret in secrets for size in range(1, len(secret)))
    return max((len(end) for end in ends if text.startswith(end)), default=0)


def _mask(size: int) -> str:
    """A letter or two is most often chance, and goes with the rest of what was cut."""
    return MASK if size >= _SHORTEST_SECRET else ""


def _hide_shortened(text: str, secret: str) -> str:
    piece = f"{re.escape(secret[:_SHORTEST_FOREIGN_PIECE])}.{{0,{len(secret)}}}?{_FOREIGN_CUT}"
    return re.sub(piece, lambda found: MASK if secret.startswith(found[0]) else found[0], text)
