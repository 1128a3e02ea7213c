"""Frames between the client and the agent: one of this package's dataclasses as JSON, and raw bytes behind it."""

from __future__ import annotations

import importlib
import json
import struct
from dataclasses import is_dataclass
from typing import Any, Callable, Protocol

_SIZES = struct.Struct(">II")
_CLASS = "\0"  # No name that a user gives can be this key.


class Pipe(Protocol):
    """One end of an ordered conversation. Both calls raise Failure once the other end is gone."""

    def send(self, message: object, blob: bytes = b"") -> None: ...

    def receive(self) -> tuple[object, bytes]: ...


def _as_json(value: object) -> dict[str, object]:
    package, _, module = type(value).__module__.partition(f"{__package__}.")
    if package or not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} is not part of the protocol")
    return {_CLASS: f"{module}:{type(value).__name__}", **vars(value)}


def _from_json(fields: dict[str, Any]) -> object:
    if _CLASS not in fields:
        return fields
    module, _, name = fields.pop(_CLASS).partition(":")
    kind = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    # A server may make the client build a message, and call nothing else.
    if not (isinstance(kind, type) and is_dataclass(kind) and kind.__module__ == f"{__package__}.{module}"):
        raise TypeError(f"{name} is not part of the protocol")
    return kind(**fields)


def encode(message: object, blob: bytes = b"") -> bytes:
    """A tuple arrives as a list."""
    text = json.dumps(message, separators=(",", ":"), default=_as_json).encode()
    return _SIZES.pack(len(text), len(blob)) + text + blob


def decode(read: Callable[[int], bytes]) -> tuple[object, bytes]:
    """Read one frame. `read` returns fewer bytes than asked for only at the end of the stream."""

    def exactly(size: int) -> bytes:
        data = read(size) if size else b""
        if len(data) < size:
            raise EOFError
        return data

    text_size, blob_size = _SIZES.unpack(exactly(_SIZES.size))
    return json.loads(exactly(text_size), object_hook=_from_json), exactly(blob_size)
