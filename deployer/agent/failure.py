"""The one kind of error that users see."""

from __future__ import annotations


class Failure(Exception):
    """What failed, what to do about it, and the evidence (a log's tail, an exception). Shown without a traceback."""

    def __init__(self, message: str, fix: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.detail = detail
