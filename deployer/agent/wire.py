"""Frames between the client and the agent: a JSON message, and optional raw bytes behind it."""

from __future__ import annotations

import json
import struct
from typing import Any, Callable, Dict, Protocol

Message = Dict[str, Any]
_SIZES = struct.Struct(">II")


class Pipe(Protocol):
    """One end of an ordered conversation. Both calls raise Failure once the other end is gone."""

    def send(self, message: Message, blob: bytes = b"") -> None: ...

    def receive(self) -> tuple[Message, bytes]: ...


def encode(message: Message, blob: bytes = b"") -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode()
    return _SIZES.pack(len(text), len(blob)) + text + blob


def decode(read: Callable[[int], bytes]) -> tuple[Message, bytes]:
    """Read one frame. `read` returns fewer bytes than asked for only at the end of the stream."""

    def exactly(size: int) -> bytes:
        data = read(size) if size else b""
        if len(data) < size:
            raise EOFError
        return data

    text_size, blob_size = _SIZES.unpack(exactly(_SIZES.size))
    return json.loads(exactly(text_size)), exactly(blob_size)
