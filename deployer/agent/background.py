"""Doing two things at once."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from typing import Callable, Iterator


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Work while the block runs. A block that ends well waits for the work, and takes on its error."""
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    yield
    thread.join()
    if errors:
        raise errors[0]
