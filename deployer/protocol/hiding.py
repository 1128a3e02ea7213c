"""Keeping secrets out of all output: whole ones, and the pieces that a cut leaves of them."""

from __future__ import annotations

import re
from bisect import bisect
from functools import lru_cache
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


class _Lines:
    """Output is cut into lines, so a key of several lines is hidden line by line."""

    def __init__(self, secrets: Iterable[str]) -> None:
        stripped = {line.strip() for secret in secrets for line in secret.splitlines()}
        self.forwards = sorted(line for line in stripped if len(line) >= _SHORTEST_SECRET)
        self.backwards = sorted(line[::-1] for line in self.forwards)
        self.longest = max(map(len, self.forwards), default=0)
        self._heads = [(line[:_SHORTEST_FOREIGN_PIECE], line) for line in sorted(self.forwards, key=len, reverse=True)]
        self._joined = "\n".join(self.forwards)

    def starting_in(self, text: str) -> list[str]:
        """The longest come first."""
        return [line for head, line in self._heads if head in text]

    def begun(self, text: str) -> int:
        return _overlap(text[-self.longest :], self.forwards)

    def ended(self, text: str) -> int:
        """How many characters at the start of the text could be the end of a secret, or its middle."""
        is_middle = len(text) <= self.longest and "\n" not in text and text in self._joined
        return len(text) if is_middle else _overlap(text[: self.longest][::-1], self.backwards)


# One answer can have thousands of texts.
_lines = lru_cache(maxsize=4)(_Lines)


def hide(text: str, secrets: Iterable[str]) -> str:
    lines = _lines(tuple(secrets))
    suspects = lines.starting_in(text)
    for secret in suspects:
        text = text.replace(secret, MASK).replace(secret[:_TRACE_WIDTH] + "...", MASK)
    # Laravel's own complaint about a malformed line quotes the value.
    text = re.sub(r"(Failed to parse dotenv file\.[^\[\n]*)\[.*", rf"\1{MASK}", text)
    for secret in suspects:
        if secret[:_SHORTEST_FOREIGN_PIECE] in text:
            text = _hide_shortened(text, secret)
    pieces = text.split(CUT)
    for index in range(1, len(pieces)):
        before, after = pieces[index - 1], pieces[index]
        start, end = lines.begun(before), lines.ended(after)
        pieces[index - 1] = before[: len(before) - start] + _mask(start)
        pieces[index] = _mask(end) + after[end:]
    return CUT.join(pieces)


def begun(text: str, secrets: Iterable[str]) -> int:
    """How many characters at the end of the text could be the start of a secret."""
    return _lines(tuple(secrets)).begun(text)


def secrets_in_url(url: str | None) -> list[str]:
    """Its password, and the values in its query that are named like secrets."""
    login = URL_LOGIN.search(url or "")
    query = (url or "").partition("?")[2].replace("&", "\n")
    found = [*([login[2]] if login else []), *envfile.secrets(query)]
    return [*found, *map(unquote, found)]


def _overlap(text: str, ordered: Sequence[str]) -> int:
    """The length of the longest end of the text that begins a longer line."""
    for start in range(len(text) if ordered else 0):
        following = bisect(ordered, text[start:])
        if following < len(ordered) and ordered[following].startswith(text[start:]):
            return len(text) - start
    return 0


def _mask(size: int) -> str:
    """A letter or two is most often chance, and goes with the rest of what was cut."""
    return MASK if size >= _SHORTEST_SECRET else ""


def _hide_shortened(text: str, secret: str) -> str:
    piece = f"{re.escape(secret[:_SHORTEST_FOREIGN_PIECE])}.{{0,{len(secret)}}}?{_FOREIGN_CUT}"
    return re.sub(piece, lambda found: MASK if secret.startswith(found[0]) else found[0], text)
