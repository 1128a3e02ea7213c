"""Shortening a text that may hold secrets.

Half of a secret would not be recognised as one. So every cut inside a line leaves a mark, and `hiding.hide` removes
whatever could be a piece of a secret beside it. Whole lines may be dropped freely: secrets are hidden line by line.
"""

from __future__ import annotations

import os
from collections import deque
from typing import IO

CUT = "[...cut...]"  # php/queues/failed.php writes it too.
MOST_KEPT = 4 << 20
MOST_LOGGED = 256 << 10


def beginning(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    straddling = text.find(CUT, max(0, length - len(CUT)), length + len(CUT))
    return text[: length if straddling < 0 else straddling] + CUT


def ending(text: str, length: int) -> str:
    """For a text that has no mark yet, or whose secrets are hidden already."""
    return text if len(text) <= length else CUT + text[-length:]


def resumed(data: bytes) -> str:
    """Bytes that start inside a line, and perhaps inside a character."""
    return CUT + data.decode(errors="replace").lstrip("\ufffd")


def broken_off(text: str) -> str:
    """The output of a program that we stopped, perhaps with half a line still in its buffer."""
    return text.rstrip("\ufffd") + CUT if text and not text.endswith("\n") else text


def read_from(file: IO[bytes], start: int, size: int) -> tuple[bytes, bool]:
    """The bytes, and whether they start inside a line."""
    file.seek(max(0, start - 1))
    is_inside = start > 0 and file.read(1) != b"\n"
    return file.read(size), is_inside


class Output:
    """The end of what a program prints, in bounded memory."""

    def __init__(self, most: int = MOST_KEPT) -> None:
        self._most = most
        self._chunks: deque[bytes] = deque()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk)
        while self._size - len(self._chunks[0]) > self._most:
            self._size -= len(self._chunks.popleft())

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self.add(chunk)

    def text(self) -> str:
        data = b"".join(self._chunks.copy())  # Another thread may still be adding.
        return resumed(data[-self._most :]) if len(data) > self._most else data.decode(errors="replace")


def tail(text: str, lines: int = 25) -> str:
    return "\n".join(beginning(line, 500) for line in list(filter(str.strip, text.splitlines()))[-lines:])


def read_text(path: str, last_bytes: int = 1 << 20, after: int = 0) -> str:
    """The end of a file, from no earlier than offset `after`. Empty when it cannot be read."""
    if not os.path.isfile(path):  # A log may be a pipe or a terminal.
        return ""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data, is_cut = read_from(file, max(size - last_bytes, after if after <= size else 0), last_bytes)
            return resumed(data) if is_cut and data else data.decode(errors="replace")
    except OSError:
        return ""
