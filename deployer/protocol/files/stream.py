"""A run of bytes sent over a Pipe, in frames that are each compressed."""

from __future__ import annotations

import io
import struct
import zlib
from typing import Iterator

from ..wire import Pipe
from . import headers
from .entries import CHUNK

RECORD = struct.Struct(">IQH20s")  # mode, size, length of the path, digest; the path and the content follow


class Writer:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._waiting = bytearray()

    def write(self, data: bytes) -> None:
        self._waiting += data
        while len(self._waiting) >= CHUNK:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._pipe.send(headers.Compressed(), zlib.compress(self._waiting[:CHUNK], 3))
            del self._waiting[:CHUNK]


class Reader:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._frame = io.BytesIO()

    def chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = self._frame.read(size)
            if chunk:
                size -= len(chunk)
                yield chunk
            else:
                self._frame = io.BytesIO(zlib.decompress(headers.expect(self._pipe, headers.Compressed)[1]))

    def read(self, size: int) -> bytes:
        return b"".join(self.chunks(size))
