"""Finding how two trees differ without listing either: an invertible Bloom lookup table.

Each entry has a key, which is XORed into three cells. XORing in the other tree's keys cancels all that the two
share. A cell left with a single key gives it away, and taking that key out of its other cells frees more.
"""

from __future__ import annotations

import hashlib
import os
from typing import Iterable

from .entries import Entries

KEY_BYTES = 16
_ROW = 128  # Three rows make 6 KB, and resolve about 250 keys. A changed file has two: the old and the new.
_PRIME = 2**32 - 5


def keyed(entries: Entries) -> dict[int, str]:
    """Paths by key. A key is a hash of path, mode and content, then a checksum that XORed keys do not satisfy."""
    keys = {}
    for path, entry in entries.items():
        text = os.fsencode(f"{entry.mode} {entry.digest} {path}")
        number = int.from_bytes(hashlib.sha1(text).digest()[:12], "big")
        keys[number << 32 | number % _PRIME] = path
    return keys


def checksum(keys: Iterable[int]) -> str:
    return f"{sum(keys):x}"


def summarize(keys: Iterable[int]) -> list[int]:
    cells = [0] * (3 * _ROW)
    _toggle(cells, keys)
    return cells


def difference(ours: list[int], theirs: list[int]) -> set[int] | None:
    """The keys that only one side has, or None when there are too many to tell."""
    cells = [a ^ b for a, b in zip(ours, theirs)]
    found: set[int] = set()
    while alone := {cell for cell in cells if cell and (cell >> 32) % _PRIME == cell & 0xFFFFFFFF} - found:
        _toggle(cells, alone)
        found |= alone
    return None if any(cells) else found


def pack(keys: Iterable[int]) -> bytes:
    return b"".join(key.to_bytes(KEY_BYTES, "big") for key in keys)


def unpack(data: bytes) -> list[int]:
    return [int.from_bytes(data[start : start + KEY_BYTES], "big") for start in range(0, len(data), KEY_BYTES)]


def _toggle(cells: list[int], keys: Iterable[int]) -> None:
    for key in keys:
        cells[(key >> 32) % _ROW] ^= key
        cells[(key >> 64) % _ROW + _ROW] ^= key
        cells[(key >> 96) % _ROW + 2 * _ROW] ^= key
