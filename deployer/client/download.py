"""Bytes that an agent sends while it works on a call."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from deployer.client.hosts import Host
from deployer.protocol.link import CutOff


def pieces(host: Host, call: Future[Any]) -> Iterator[bytes]:
    """Until the empty piece that ends them, or until the call fails. Its result then says why."""
    link = host.session.link
    call.add_done_callback(lambda _: link.close_pipe() if call.exception() else None)
    with suppress(CutOff):
        while piece := link.receive()[1]:
            yield piece
