"""stdout or stderr, as something that cannot fail. A closed pipe or a full disk must not end or fail a deploy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO


class Outlet:
    """As much of a text file as we and rich need. Python has None for a stream that was closed when it started."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.encoding = (stream and stream.encoding) or "utf-8"
        self.error: OSError | ValueError | None = None

    def isatty(self) -> bool:
        return bool(self._stream and not self._stream.closed and self._stream.isatty())

    def write(self, text: str) -> None:
        if self._stream:
            with self._keeping_errors(self._stream):
                self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
                self._stream.flush()

    def write_utf8(self, text: str) -> None:
        """For a format that fixes its encoding."""
        if self._stream:
            with self._keeping_errors(self._stream):
                self._stream.buffer.write(text.encode())
                self._stream.flush()

    def flush(self) -> None:
        self.write("")

    @contextmanager
    def _keeping_errors(self, stream: TextIO) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.error = error
            # What was not written stays in the buffer. Python would fail on it once more as it ends, and exit 120.
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
