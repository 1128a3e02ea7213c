"""Reading the app's and the workers' logs, and what is added to them."""

from __future__ import annotations

import bisect
import glob
import json
import os
import re
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Callable, Iterable, Iterator, Sequence

from ...protocol.failure import Failure
from ...protocol.queues.logs import JOURNAL_LINES, LEVELS, LogEntry, LogFilter, ReadLogs, journal_command
from .. import commands
from ..context import Context
from ..php.queues import stores
from ..processes.slots import Slot
from ..processes.supervisor import Supervisor
from ..site.history import History
from ..site.state import State
from . import log_entries
from .log_files import BLOCK, LogFile

_MOST_BLOCKS = 512  # Searched, of one log.
_MOST_SENT = 32 << 20


class Selection:
    """Which entries are wanted. It also tells each its release: the one in its paths, or else the one that was live."""

    def __init__(self, wanted: LogFilter, releases: str, switches: Callable[[], Sequence[tuple[float, str]]]) -> None:
        self._wanted, self._read_switches = wanted, switches
        self._in_path = re.compile(re.escape(releases) + r"/([^/\s]+)/")
        self.since, self._until = _moment(wanted.since, 0), _moment(wanted.until, float("inf"))

    def of(self, entries: Sequence[LogEntry]) -> list[LogEntry]:
        wanted, switches, found = self._wanted, self._read_switches() if entries else [], []
        levels = LEVELS[LEVELS.index(wanted.level) :] if wanted.level else (*LEVELS, None)
        moments, text = [int(moment) for moment, _ in switches], (wanted.text or "").casefold()
        for entry in entries:
            if entry.level in levels and self.since <= entry.time <= self._until and text in entry.text.casefold():
                named, before = self._in_path.search(entry.text), bisect.bisect(moments, entry.time)
                entry.release = named[1] if named else switches[before - 1][1] if before else None
                found += [entry] if wanted.release in (None, entry.release) else []
        return found


def _moment(given: float | str | None, default: float) -> float:
    if given is None:
        return default
    return (log_entries.moment(given) or default) if isinstance(given, str) else time.time() - given


def _journal_line(entry: str) -> tuple[str, float] | None:
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(entry)
        text, moment = fields["MESSAGE"], int(fields["__REALTIME_TIMESTAMP"]) / 1e6
        return bytes(text).decode(errors="replace") if isinstance(text, list) else str(text), moment
    return None


def _journal_entries(unit: str, lines: Sequence[tuple[str, float]]) -> list[LogEntry]:
    entries = log_entries.entries(unit, lines, time.time())
    for entry in entries:
        if not log_entries.start_of(entry.text.partition("\n")[0]):
            entry.text = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(entry.time))} {entry.text}"
    return entries


class Logs:
    _selection: Selection  # From `begin` on.

    def __init__(self, context: Context) -> None:
        self._context = context
        self._files: dict[str, LogFile] = {}
        self._patterns: list[str] = []
        self._journaled: dict[str, deque[tuple[str, float]]] = {}
        self.problems: list[str] = []

    def begin(self, request: ReadLogs) -> Iterator[LogEntry]:
        context = self._context
        paths = [
            f"{context.site.link}/storage/logs/laravel.log",
            f"{context.site.link}/storage/logs/laravel-????-??-??.log",
        ]
        zone = "UTC"
        with suppress(Failure):  # An app that does not boot is when its log matters most.
            app = context.app(context.live())
            paths, zone = stores.logs(app), stores.time_zone(app)
        os.environ["TZ"] = zone  # A log's dates are in the app's zone, and do not name it.
        time.tzset()
        self._selection = self._select(request.filter)
        if "app" in request.sources:
            if not paths:
                context.note("The app's log channel writes to no file.")
            self._patterns += [re.sub(r"-\d{4}-\d\d-\d\d(?=[^/]*$)", "-????-??-??", path) for path in paths]
        for slot in context.census.look().slots if "workers" in request.sources else ():
            files = slot.manager.log_files(slot)
            self._patterns += files
            if not files and not isinstance(slot.manager, Supervisor):
                yield from self._journal(slot, request)
            elif not files:
                self.problems.append(f"{slot.name} has no stdout_logfile in {slot.config_file}.")
        for folder in filter(_is_closed, dict.fromkeys(map(os.path.dirname, self._patterns))):
            self.problems.append(f"Could not read {folder}: Permission denied.")
        for log in self._logs():
            try:
                yield from self._last(os.path.basename(log[0]), self._blocks(log, request.filter), request)
            except OSError as error:
                self.problems.append(f"Could not read {error.filename or log[0]}: {error.strerror}.")

    def more(self) -> Iterator[LogEntry]:
        for newest, *_ in self._logs():
            with suppress(OSError):
                yield from self._selection.of(self._files.setdefault(newest, LogFile(newest)).added())
        for unit, waiting in self._journaled.items():
            yield from self._selection.of(_journal_entries(unit, [waiting.popleft() for _ in range(len(waiting))]))

    def _select(self, wanted: LogFilter) -> Selection:
        site = self._context.site
        state = State(site.state)
        if wanted.release == "current":
            wanted = replace(wanted, release=site.current())
        if wanted.release and wanted.release not in site.names() and not History(state).find(wanted.release):
            raise Failure(f"There is no release {wanted.release}.", "See `invoke releases`.")
        return Selection(wanted, os.path.realpath(site.releases), lambda: History(state).switches)

    def _logs(self) -> list[tuple[str, ...]]:
        """The files of each, the newest first. A daily log has several."""
        found = (sorted(glob.glob(pattern.replace("[", "[[]")), reverse=True) for pattern in self._patterns)
        logs = (tuple(os.path.realpath(path) for path in paths if os.path.isfile(path)) for paths in found)
        return list(filter(None, dict.fromkeys(logs)))

    def _blocks(self, paths: Sequence[str], wanted: LogFilter) -> Iterator[list[LogEntry]]:
        text = (
            "" if wanted.since else wanted.text or ""
        )  # `since` needs the time of every entry, to know where to stop.
        for path in paths:
            yield from self._files.setdefault(path, LogFile(path)).backwards(text)

    def _last(self, name: str, blocks: Iterable[list[LogEntry]], request: ReadLogs) -> list[LogEntry]:
        """`blocks` and their entries come newest first."""
        found: list[LogEntry] = []
        size = 0
        for count, block in enumerate(blocks, 1):
            selected = self._selection.of(block)
            found += selected
            size += sum(len(entry.text) for entry in selected)
            is_past = bool(block) and max(entry.time for entry in block) < self._selection.since
            if is_past or len(found) >= request.last + bool(request.filter.since):
                break
            if count == _MOST_BLOCKS or size > _MOST_SENT or self._context.link.lost:
                self._context.note(f"Only the last {count * BLOCK >> 20} MB of {name} were searched.")
                break
        if request.filter.since and len(found) > request.last:
            self._context.note(f"{name} has more entries since then. Raise --lines, or add --until.")
        return found[: request.last][::-1]

    def _journal(self, slot: Slot, request: ReadLogs) -> Iterator[LogEntry]:
        own = "/systemd/user/" in slot.config_file
        is_reader = own or commands.run(["journalctl", "-q", "--system", "-n", "1"]).ok
        sudo = [] if is_reader else ["sudo", "-n"]
        shown = commands.run([*sudo, *journal_command(slot.name, False, own)])
        if not shown.ok:
            self.problems.append(f"The deploy account may not read the journal of {slot.name}.")
            return
        lines = list(filter(None, map(_journal_line, shown.output.split("\n"))))
        found = self._last(slot.name, [_journal_entries(slot.name, lines)[::-1]], request)
        if len(lines) >= JOURNAL_LINES and len(found) < request.last and lines[0][1] > self._selection.since:
            self._context.note(f"Only the last {JOURNAL_LINES:,} lines of the journal of {slot.name} were searched.")
        yield from found
        if request.follow:
            argv = [*sudo, *journal_command(slot.name, True, own)]
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            self._context.afterwards.append(lambda: _end(child))
            waiting = self._journaled[slot.name] = deque(maxlen=100000)
            threading.Thread(target=_follow, args=(child, waiting), daemon=True).start()


def _is_closed(folder: str) -> bool:
    """A search of it finds nothing, and says nothing."""
    try:
        os.stat(f"{folder}/.")
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _follow(child: subprocess.Popen[bytes], waiting: deque[tuple[str, float]]) -> None:
    for entry in child.stdout or ():
        waiting.extend(filter(None, [_journal_line(entry.decode(errors="replace"))]))


def _end(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):  # If we may not signal sudo, journalctl leaves when its pipe closes.
        child.terminate()
