"""A log's lines as entries, each with its stack trace, its time and its level."""

from __future__ import annotations

import calendar
import json
import re
import time
from contextlib import suppress
from typing import Iterable, NamedTuple

from ...protocol import cuts
from ...protocol.queues.logs import LEVELS, LogEntry

_MOMENT = r"(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(\.\d+)?)?)? ?(Z|[+-]\d\d:?\d\d)?"
# Monolog's, and a worker's before and since Laravel 9. A date alone is not enough: a message may have such a line.
_DATED = re.compile(rf"(?:\[| {{0,2}})(?=\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d)({_MOMENT})")
_MONOLOG = re.compile(rf"\[[^\]]+\] [^:]*?\.({'|'.join(LEVELS).upper()}): ")
_FAILED_JOB = re.compile(r" FAIL\s*$|\] Failed: ")
_CRASH = re.compile(r"Fatal error|Parse error|\w(?:Exception|Error)\b|^\s*ERROR ")
_GOES_ON = re.compile(r"\s|$|#\d|Stack trace:|Next |\[(?:stacktrace|previous exception)\]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Start(NamedTuple):
    time: float | None
    level: str | None
    has_trace: bool  # All that follows, up to the next dated line, belongs to it.


def moment(text: str) -> float | None:
    """Without an offset, it is in this process's time zone."""
    found = re.fullmatch(_MOMENT, text.strip())
    with suppress(ValueError, OverflowError):
        if found:
            year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
            fields, zone = (year, month, day, hour, minute, second, 0, 0, -1), (found[8] or "").replace(":", "")
            offset = 0 if len(zone) < 5 else int(f"{zone[0]}1") * (int(zone[1:3]) * 3600 + int(zone[3:]) * 60)
            return (calendar.timegm(fields) - offset if zone else time.mktime(fields)) + float(found[7] or 0)
    return None


def start_of(line: str) -> Start | None:
    """If the line has a date of its own."""
    line = _COLOURS.sub("", line) if "\x1b" in line else line
    dated = _DATED.match(line)
    if dated:
        logged = _MONOLOG.match(line)
        level = logged[1].lower() if logged else "error" if _FAILED_JOB.search(line) else "info"
        return Start(moment(dated[1]), level, bool(logged))
    if not line.startswith('{"'):
        return None
    with suppress(ValueError, KeyError, RecursionError):  # Monolog's JSON formatter, and `queue:work --json`.
        fields = json.loads(line)
        level = str(fields.get("level_name") or fields.get("level")).lower()
        level = "error" if fields.get("status") == "failed" else level
        when = moment(str(fields.get("datetime") or fields["timestamp"]))
        return Start(when, level if level in LEVELS else None, False)
    return None


def entries(source: str, lines: Iterable[tuple[str, float | None]], latest: float) -> list[LogEntry]:
    """A line may come with its time, as from the journal. One with none gets the next entry's, or else `latest`."""
    groups: list[tuple[Start, list[str]]] = []
    takes_more = False
    for line, written in lines:
        start = start_of(line)
        if not start and groups and (groups[-1][0].has_trace or (takes_more and _GOES_ON.match(line))):
            groups[-1][1].append(line)
        elif line.strip():
            takes_more = not start
            start = start or Start(None, "error" if _CRASH.search(line) else None, False)
            groups.append((start._replace(time=written or start.time), [line]))
    found = []
    for start, texts in reversed(groups):
        latest = start.time or latest
        text = cuts.beginning("\n".join(texts).rstrip(), cuts.MOST_LOGGED)
        found.append(LogEntry(source, text, latest, start.level))
    return found[::-1]
