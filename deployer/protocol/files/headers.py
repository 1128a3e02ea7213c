"""The headers of an upload's frames.

The agent makes an `Offer`. The client answers with the `Changes`, after `ListKeys` if the sketch was too small to tell.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar, Union, get_args

from ...agent.failure import Failure
from ...agent.wire import Pipe


class Offer(NamedTuple):
    """The frame carries a sketch of the entries that the host `holds`. A `preview` wants no content."""

    holds: int
    preview: bool


class ListKeys(NamedTuple):
    """Asks the host for the key of every entry."""


class Changes(NamedTuple):
    """A stream follows: `drop` keys, then `add` entries with `bytes` of content. `checksum` is the whole source's."""

    drop: int
    add: int
    bytes: int
    checksum: str


class Compressed(NamedTuple):
    """The frame carries the next part of a stream."""


class GaveUp(NamedTuple):
    """The client cannot go on. It may take the place of any other frame."""

    message: str
    fix: str


Header = Union[Offer, ListKeys, Changes, Compressed, GaveUp]
_Expected = TypeVar("_Expected", bound=Header)
_BY_NAME = {kind.__name__: kind for kind in get_args(Header)}


def send(pipe: Pipe, header: Header, blob: bytes = b"") -> None:
    pipe.send({type(header).__name__: header._asdict()}, blob)


def receive(pipe: Pipe) -> tuple[Header, bytes]:
    message, blob = pipe.receive()
    [(name, fields)] = message.items()
    header = _BY_NAME[name](**fields)
    if isinstance(header, GaveUp):
        raise Failure(header.message, header.fix)
    return header, blob


def expect(pipe: Pipe, kind: type[_Expected]) -> tuple[_Expected, bytes]:
    header, blob = receive(pipe)
    assert isinstance(header, kind), header
    return header, blob
