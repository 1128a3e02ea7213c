"""The app's and the workers' logs."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..calls import Request

JOURNAL_LINES = 1000


@dataclass
class LogLine:
    source: str
    text: str


@dataclass
class LogLines:
    lines: list[LogLine]
    problems: list[str] = field(default_factory=list)


@dataclass
class ReadLogs(Request[LogLines]):
    sources: list[str]
    last: int
    follow: bool


@dataclass
class ReadNewLogLines(Request[LogLines]):
    pass


def journal_command(unit: str, follow: bool, own: bool = False) -> list[str]:
    """The words never vary, so that sudoers can list them."""
    extent = ["-n", "0", "-f"] if follow else ["-n", str(JOURNAL_LINES)]
    return ["journalctl", "-q", "--no-pager", "-o", "json", *extent, "--user-unit" if own else "-u", unit]
