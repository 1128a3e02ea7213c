"""The one kind of error that users see."""

from __future__ import annotations

import errno
from dataclasses import dataclass

_OS_FIXES = {
    errno.ENOSPC: "The disk is out of bytes or inodes. Free some (see df -h and df -i), then try again.",
    errno.EDQUOT: "The account is over its disk quota. Free some space, then try again.",
    errno.EACCES: "Give the deploy account access to that path.",
}


@dataclass(frozen=True)
class Problem:
    message: str
    fix: str = ""
    detail: str = ""
    elsewhere: bool = False  # The host only stopped because of another one.


class Failure(Exception):
    """What failed, what to do about it, and the evidence (a log's tail, an exception). Shown without a traceback."""

    def __init__(self, message: str, fix: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.detail = detail

    def as_problem(self) -> Problem:
        return Problem(self.message, self.fix, self.detail)

    @staticmethod
    def of(error: BaseException) -> Failure:
        if isinstance(error, Failure):
            return error
        if isinstance(error, OSError) and error.strerror:
            where = f": {error.filename2 or error.filename}" if error.filename else ""
            return Failure(f"{error.strerror}{where}.", _OS_FIXES.get(error.errno or 0, ""))
        return Failure(f"Unexpected {type(error).__name__}: {error}", "Please report this, with the log file.")


def naming_host(host: str, message: str) -> str:
    return message if host in message else f"{host}: {message}"
