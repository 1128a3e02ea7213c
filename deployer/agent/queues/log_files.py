"""Reading a log file backwards, and what is added to it."""

from __future__ import annotations

import os
from typing import Iterator

from ...protocol import cuts
from ...protocol.queues.logs import LogEntry
from . import log_entries

BLOCK = 1 << 20


class LogFile:
    def __init__(self, path: str) -> None:
        self._path, self._inode, self._offset = path, 0, 0

    def backwards(self, wanted: str = "") -> Iterator[list[LogEntry]]:
        """A block's entries at a time, the newest first. `added` goes on from the end of the first block.

        Of a block without the `wanted` text, only the first line is read, for its time.
        """
        with open(self._path, "rb") as file:
            info = os.fstat(file.fileno())
            end, latest = info.st_size, info.st_mtime
            self._inode, self._offset = info.st_ino, end
            while end:
                start = max(0, end - BLOCK)
                data, is_cut = cuts.read_from(file, start, end - start)
                if end == info.st_size and b"\n" in data:  # Its last line may be unfinished.
                    data = data[: data.rfind(b"\n") + 1]
                    self._offset = start + len(data)
                skipped = _first_entry(data, is_cut) if start else 0
                found = self._entries(data[skipped:], is_cut and not skipped, latest, wanted)
                yield found[::-1]
                end, latest = start + skipped, found[0].time if found else latest

    def added(self) -> list[LogEntry]:
        with open(self._path, "rb") as file:
            info = os.fstat(file.fileno())
            is_rotated = info.st_ino != self._inode or info.st_size < self._offset
            start = 0 if is_rotated else self._offset
            data, is_cut = cuts.read_from(file, start, cuts.MOST_KEPT)
        whole = data[: data.rfind(b"\n") + 1] or (data if len(data) == cuts.MOST_KEPT else b"")
        self._inode, self._offset = info.st_ino, start + len(whole)
        return self._entries(whole, is_cut, info.st_mtime) if whole else []

    def _entries(self, data: bytes, is_cut: bool, latest: float, wanted: str = "") -> list[LogEntry]:
        text = cuts.broken_off(cuts.resumed(data) if is_cut else data.decode(errors="replace"))
        text = text.replace("\r\n", "\n").rstrip("\n")
        lines = text.split("\n") if wanted.casefold() in text.casefold() else text.split("\n", 1)[:1]
        return log_entries.entries(os.path.basename(self._path), ((line, None) for line in lines), latest)


def _first_entry(data: bytes, is_cut: bool) -> int:
    """What lies before it is left for the block before. In a block with no dated line, it is the first whole line."""
    first = offset = (data.find(b"\n", 0, -1) + 1) * is_cut
    for line in data[first:].split(b"\n"):
        if log_entries.start_of(line.decode(errors="replace")):
            return offset
        offset += len(line) + 1
    return first
