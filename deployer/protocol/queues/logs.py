"""The app's and the workers' logs."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..calls import Request

JOURNAL_LINES = 1000
LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


@dataclass
class LogEntry:
    source: str
    text: str
    time: float
    level: str | None
    release: str | None = None


@dataclass
class LogEntries:
    entries: list[LogEntry]
    problems: list[str] = field(default_factory=list)


@dataclass
class LogFilter:
    level: str | None = None
    since: float | str | None = None  # Seconds ago, or a date. One without an offset is in the app's time zone.
    until: float | str | None = None
    text: str | None = None
    release: str | None = None


@dataclass
class ReadLogs(Request[LogEntries]):
    sources: list[str]
    last: int
    follow: bool
    filter: LogFilter


@dataclass
class ReadNewLogEntries(Request[LogEntries]):
    pass


def journal_command(unit: str, follow: bool, own: bool = False) -> list[str]:
    """The words never vary, so that sudoers can list them."""
    extent = ["-n", "0", "-f"] if follow else ["-n", str(JOURNAL_LINES)]
    return ["journalctl", "-q", "--no-pager", "-o", "json", *extent, "--user-unit" if own else "-u", unit]
