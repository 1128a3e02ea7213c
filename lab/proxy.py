"""A TCP proxy that adds latency, and counts what passes."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self


class DelayProxy:
    """Listens at `address`:`port` and forwards to one server, delaying each direction by half the round trip.

    `sent` and `received` are the client's bytes. `round_trips` counts the times that the client spoke first or in
    answer to the server, over all connections, and one more for each TCP handshake, which is delayed too.
    """

    address = "127.0.0.1"

    def __init__(self, target: str, round_trip_ms: float, target_port: int = 22) -> None:
        self._target = (target, target_port)
        self._delay = round_trip_ms / 2000
        self._listener = socket.create_server((self.address, 0))
        self.port: int = self._listener.getsockname()[1]
        self._sockets: list[socket.socket] = []
        self._lock = threading.Lock()
        self.reset()
        _background(self._accept)

    def reset(self) -> None:
        self.sent = self.received = self.round_trips = self.connections = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for one in (self._listener, *self._sockets):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                _background(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        client_spoke_last = False

        def count(size: int, from_client: bool) -> None:
            nonlocal client_spoke_last
            with self._lock:
                self.sent += size if from_client else 0
                self.received += 0 if from_client else size
                self.round_trips += from_client and not client_spoke_last
                client_spoke_last = from_client

        with self._lock:
            self.connections += 1
            self.round_trips += 1
        time.sleep(2 * self._delay)
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            self._sockets += [client, server]
            upstream = _background(self._forward, client, server, lambda size: count(size, True), lambda size: None)
            self._forward(server, client, lambda size: None, lambda size: count(size, False))
            upstream.join()

    def _forward(
        self, source: socket.socket, sink: socket.socket, taken: Callable[[int], None], given: Callable[[int], None]
    ) -> None:
        in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def take() -> None:
            with suppress(OSError):
                while data := source.recv(1 << 18):
                    taken(len(data))
                    in_flight.put((time.monotonic() + self._delay, data))
            in_flight.put((time.monotonic() + self._delay, b""))

        _background(take)
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                due, data = in_flight.get()
                time.sleep(max(0, due - time.monotonic()))
                if not data:
                    break
                given(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def _background(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
