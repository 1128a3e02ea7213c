"""Faults as the app has recorded them: in its log, and with its failed jobs."""

from __future__ import annotations

import calendar
import glob
import os
import re
import time
from contextlib import suppress
from typing import Iterator, Mapping

from ...protocol.cuts import read_text
from .faults import CLOSURE, JOB, POLL, REQUEST, Fault

_ENTRY = re.compile(r"^\[(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)[^]]*\] \S+\.[A-Z]+: ", re.MULTILINE)
_PATH = rf"(/[^\n:]*?|{CLOSURE}.*?)"
_LOGGED = re.compile(rf"\[object\] \(([\w\\]+)\(code: [^)]*\): (.*?) at {_PATH}:(\d+)\)\n", re.DOTALL)
_PRINTED = re.compile(rf"([\w\\]+)(?:: (.*?))? in {_PATH}:(\d+)\nStack trace:\n", re.DOTALL)
_FRAME = re.compile(rf"^#\d+ {_PATH}\((\d+)\): ", re.MULTILINE | re.DOTALL)
_CALLED = re.compile(r"(?:\(\d+\)|\[internal function\]): [^(\n]*?(\{closure|\w+(?=\())")


def _fault(what: str, name: str, thrown: re.Match[str], trace: str, at: float, id: str = "") -> Fault:
    frames = [(path, int(line)) for path, line in [(thrown[3], thrown[4]), *_FRAME.findall(trace)]]
    return Fault(what, name, thrown[1], thrown[2] or "", frames, at, id, _CALLED.findall(trace)[:3])


def of_failed_job(name: str, exception: str, id: str) -> Fault:
    """PHP prints a chain of exceptions from the cause onward."""
    first = exception.partition("\n\nNext ")[0]
    thrown = _PRINTED.match(first)
    if not thrown:
        kind, _, message = first.partition("\n")[0].partition(": ")
        return Fault(JOB, name, kind, message, id=id)
    return _fault(JOB, name, thrown, first, 0, id)


def in_text(text: str, ends_at: float) -> Iterator[Fault]:
    """A log does not name its time zone, so an entry is dated by how long before the last one it came."""
    _, *parts = _ENTRY.split(text)
    last = _seconds(*parts[-3:-1]) if parts else 0
    for day, clock, entry in zip(parts[::3], parts[1::3], parts[2::3]):
        # Monolog puts the cause last, inside a JSON string whose line breaks it restores.
        cause = entry.rpartition("[previous exception] ")[2].replace("\\\\", "\\").replace('\\"', '"')
        thrown = _LOGGED.search(cause, max(0, cause.find("[object] (")))
        if thrown:
            what = POLL if "->getNextJob(" in cause else JOB if "Worker->runJob(" in cause else ""
            what = what or (REQUEST if re.search(r"Http\\Kernel->handle\(|/index\.php", cause) else "")
            yield _fault(what, "", thrown, cause, ends_at - last + _seconds(day, clock))


def _seconds(day: str, clock: str) -> int:
    with suppress(ValueError):
        year, month, date, hour, minute, second = map(int, [*day.split("-"), *clock.split(":")])
        return calendar.timegm((year, month, date, hour, minute, second))
    return 0


def sizes(release: str) -> dict[str, int]:
    """Of its logs, the newest first."""
    found = []
    for path in glob.glob(f"{glob.escape(release)}/storage/logs/*.log"):
        with suppress(OSError):
            found.append((os.stat(path), path))
    return {path: info.st_size for info, path in sorted(found, key=lambda each: -each[0].st_mtime)}


def in_logs(release: str, most_bytes: int, after: Mapping[str, int] = {}, within: float = 0) -> Iterator[Fault]:
    """From the end of each log. `after` has offsets to start at; `within` leaves out logs that have been still."""
    for path, size in sizes(release).items():
        with suppress(OSError):
            written = os.path.getmtime(path)
            if most_bytes > 0 and size != after.get(path) and (not within or time.time() - written < within):
                text = read_text(path, most_bytes, after.get(path, 0))
                # A worker's output or a query log must not use up what the app's own log needs.
                most_bytes -= len(text) if "[object] (" in text else 0
                yield from in_text(text, written)
