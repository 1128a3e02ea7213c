"""What came of a program that either side ran."""

from __future__ import annotations

import logging
from typing import NamedTuple

from . import cuts
from .cuts import tail
from .failure import Failure

log = logging.getLogger("deployer")
TIMED_OUT = 124
NOT_FOUND = 127
# Below sshd, bash would read ~/.bashrc again, which may print, fail or change the directory.
STRICT_SHELL = ("bash", "--norc", "-euo", "pipefail", "-c")


class Result(NamedTuple):
    code: int
    output: str

    @property
    def ok(self) -> bool:
        return self.code == 0


def stopped(so_far: str, timeout: float) -> Result:
    return Result(TIMED_OUT, f"{cuts.broken_off(so_far)}\nStopped: it was allowed {timeout:g} s.")


def require(result: Result, what: str, fix: str = "") -> str:
    """The output of a program that had to succeed."""
    log.debug("%s", result.output.rstrip())
    if not result.ok:
        raise Failure(f"{what} failed with exit code {result.code}.", fix, tail(result.output))
    return result.output


def require_in_time(result: Result, what: str, timeout: float) -> None:
    if result.code == TIMED_OUT and result.output.endswith(f"allowed {timeout:g} s."):
        log.debug("%s", result.output)
        fix = "Raise its `timeout` in deploy.toml, if it needs longer."
        raise Failure(f"{what} was stopped after {timeout:g} s.", fix, tail(result.output))
    require(result, what)
