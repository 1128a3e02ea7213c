"""The headers of an upload's frames.

The agent makes an `Offer`. The client answers with the `Changes`, after `ListKeys` if the sketch was too small to tell.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from ..failure import Failure
from ..wire import Pipe


@dataclass
class Offer:
    """The frame carries a sketch of the entries that the host `holds`. A `preview` wants no content."""

    holds: int
    preview: bool


@dataclass
class ListKeys:
    """Asks the host for the key of every entry."""


@dataclass
class Changes:
    """A stream follows: `drop` keys, then `add` entries with `bytes` of content. `checksum` is the whole source's."""

    drop: int
    add: int
    bytes: int
    checksum: str


@dataclass
class Compressed:
    """The frame carries the next part of a stream."""


@dataclass
class GaveUp:
    """The client cannot go on. It may take the place of any other frame."""

    message: str
    fix: str


_Expected = TypeVar("_Expected")


def receive(pipe: Pipe) -> tuple[object, bytes]:
    header, blob = pipe.receive()
    if isinstance(header, GaveUp):
        raise Failure(header.message, header.fix)
    return header, blob


def expect(pipe: Pipe, kind: type[_Expected]) -> tuple[_Expected, bytes]:
    header, blob = receive(pipe)
    assert isinstance(header, kind), header
    return header, blob
