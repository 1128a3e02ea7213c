"""One end of the connection between the client and the agent. Both ends use it."""

from __future__ import annotations

import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable

from . import wire
from .failure import Failure

HEARTBEAT_SECONDS = 1.0
FRAMES_IN_FLIGHT = 8


@dataclass
class Heartbeat:
    pass


@dataclass
class Piped:
    message: object


class CutOff(Failure):
    """The other end of a transfer is gone, or has given it up."""


class Link:
    """Events never block their sender, so a stalled network cannot stall a deploy.

    A network that drops without a reset gives no end of file. Each end therefore sends a heartbeat, and takes a
    silence longer than `patience` as the loss of the other. As a `Pipe`, it also carries one bulk conversation.
    """

    def __init__(
        self,
        read: Callable[[int], bytes],
        write: Callable[[bytes], object],
        patience: float,
        on_message: Callable[[object], None],
    ) -> None:
        self._read, self._write, self._patience, self._on_message = read, write, patience, on_message
        self._outbox: queue.Queue[tuple[bytes, Callable[[], None] | None]] = queue.Queue()
        self._inbox: queue.Queue[tuple[object, bytes]] = queue.Queue(FRAMES_IN_FLIGHT)
        self._room = threading.Semaphore(FRAMES_IN_FLIGHT)
        self._heard = float("inf")
        self._ended = False
        self._pipe_closed = False

    def start_speaking(self) -> None:
        threading.Thread(target=self._speak, daemon=True).start()

    def start_listening(self) -> None:
        self._heard = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def lost(self) -> bool:
        if time.monotonic() - self._heard > self._patience:
            self._ended = True
        return self._ended

    @property
    def is_lively(self) -> bool:
        """No heartbeat is overdue."""
        return time.monotonic() - self._heard < HEARTBEAT_SECONDS and not self._ended

    def emit(self, message: object) -> None:
        if not self._ended:
            self._outbox.put((wire.encode(message), None))

    def flush(self) -> None:
        """Wait until all that was emitted has been written, or the other end is lost."""
        written = threading.Event()
        self._outbox.put((b"", written.set))
        while not written.wait(0.05) and not self.lost:
            pass

    def send(self, message: object, blob: bytes = b"") -> None:
        self._require_pipe()
        while not self._room.acquire(timeout=0.1):
            self._require_pipe()
        self._outbox.put((wire.encode(Piped(message), blob), self._room.release))

    def receive(self) -> tuple[object, bytes]:
        while True:
            with suppress(queue.Empty):
                return self._inbox.get(timeout=0.1)
            self._require_pipe()

    def close_pipe(self) -> None:
        """End the bulk conversation. Events still flow."""
        self._pipe_closed = True

    def reopen_pipe(self) -> None:
        self._pipe_closed = False

    def _require_pipe(self) -> None:
        if self._pipe_closed or self.lost:
            raise CutOff("The transfer was cut off.")

    def _listen(self) -> None:
        try:
            while True:
                frame, blob = wire.decode(self._read)
                if isinstance(frame, Piped):
                    self._deliver(frame.message, blob)
                elif not isinstance(frame, Heartbeat):
                    self._heard = float("inf")  # It may make us wait, which is not the other end's silence.
                    self._on_message(frame)
                self._heard = time.monotonic()
        except (EOFError, OSError):
            pass
        finally:
            self._ended = True

    def _deliver(self, message: object, blob: bytes) -> None:
        while not self._pipe_closed:
            self._heard = time.monotonic()  # We stopped listening; the other end did not stop speaking.
            with suppress(queue.Full):
                return self._inbox.put((message, blob), timeout=0.1)

    def _speak(self) -> None:
        # A failed write does not end the link: the other end's last words may still be on their way.
        with suppress(EOFError, OSError):
            while not self._ended:
                try:
                    frame, on_written = self._outbox.get(timeout=HEARTBEAT_SECONDS)
                except queue.Empty:
                    frame, on_written = wire.encode(Heartbeat()), None
                self._write(frame)
                if on_written:
                    on_written()
