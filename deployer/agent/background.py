"""Doing two things at once."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from typing import Callable, Generic, Iterator, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """Work that begins now, and whose result or error is taken later."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._attempt, args=(work,), daemon=True)
        self._thread.start()

    def _attempt(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error

    def wait(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def result(self) -> T:
        self.wait()
        if self._error:
            raise self._error
        return self._value


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Work while the block runs. A block that ends well waits for the work, and takes on its error."""
    background = Background(work)
    yield
    background.result()
