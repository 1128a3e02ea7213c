"""Reading the app's and the workers' logs, and what is added to them."""

from __future__ import annotations

import glob
import json
import os
import re
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Iterator

from ...protocol import cuts
from ...protocol.failure import Failure
from ...protocol.queues.logs import LogLine, journal_command
from .. import commands
from ..context import Context
from ..php.queues import stores
from ..processes.slots import Slot
from ..processes.supervisor import Supervisor

_MOST_BYTES = 4 << 20


def _journal_line(entry: str) -> str | None:
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(entry)
        text = fields["MESSAGE"]
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(int(fields["__REALTIME_TIMESTAMP"]) / 1e6))
        return f"{moment} {bytes(text).decode(errors='replace') if isinstance(text, list) else text}"
    return None


class _File:
    def __init__(self, path: str) -> None:
        self._path, self._inode, self._offset = path, 0, 0

    def read(self, last: int | None) -> list[str]:
        """The last few lines or, with None, those that were added."""
        with open(self._path, "rb") as file:
            info = os.fstat(file.fileno())
            is_rotated = info.st_ino != self._inode or info.st_size < self._offset
            start = max(0, info.st_size - _MOST_BYTES) if last is not None else 0 if is_rotated else self._offset
            data, is_cut = cuts.read_from(file, start, _MOST_BYTES)
        whole = data[: data.rfind(b"\n") + 1] or (data if len(data) == _MOST_BYTES else b"")
        self._inode, self._offset = info.st_ino, start + len(whole)
        text = cuts.resumed(whole) if is_cut else whole.decode(errors="replace")
        lines = text.replace("\r\n", "\n").split("\n")[:-1]
        return lines if last is None else lines[max(len(lines) - last, int(is_cut)) :]


class Logs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._files: dict[str, _File] = {}
        self._patterns: list[str] = []
        self._journaled: deque[LogLine] = deque(maxlen=100000)
        self.problems: list[str] = []

    def begin(self, sources: list[str], last: int, follow: bool) -> Iterator[LogLine]:
        context = self._context
        if "app" in sources:
            paths = [f"{context.site.link}/storage/logs/laravel.log", f"{context.site.link}/storage/logs/laravel-*.log"]
            with suppress(Failure):  # An app that does not boot is when its log matters most.
                paths = stores.logs(context.app(context.live()))
            if not paths:
                context.note("The app's log channel writes to no file.")
            self._patterns += [re.sub(r"-\d{4}-\d\d-\d\d(?=[^/]*$)", "-*", path) for path in paths]
        for slot in context.census.look().slots if "workers" in sources else ():
            files = slot.manager.log_files(slot)
            self._patterns += files
            if not files and not isinstance(slot.manager, Supervisor):
                yield from self._journal(slot, last, follow)
            elif not files:
                self.problems.append(f"{slot.name} has no stdout_logfile in {slot.config_file}.")
        yield from self._read_files(last)

    def more(self) -> Iterator[LogLine]:
        yield from self._read_files(None)
        while self._journaled:
            yield self._journaled.popleft()

    def _read_files(self, last: int | None) -> Iterator[LogLine]:
        # Of a daily log, the newest.
        newest = (max(glob.glob(pattern.replace("[", "[[]")), default="") for pattern in self._patterns)
        for path in dict.fromkeys(os.path.realpath(path) for path in newest if os.path.isfile(path)):
            try:
                lines = self._files.setdefault(path, _File(path)).read(last)
            except OSError as error:
                self.problems += [f"Could not read {path}: {error.strerror}."] if last is not None else []
            else:
                yield from (LogLine(os.path.basename(path), line) for line in lines)

    def _journal(self, slot: Slot, last: int, follow: bool) -> Iterator[LogLine]:
        own = "/systemd/user/" in slot.config_file
        is_reader = own or commands.run(["journalctl", "-q", "--system", "-n", "1"]).ok
        sudo = [] if is_reader else ["sudo", "-n"]
        shown = commands.run([*sudo, *journal_command(slot.name, False, own)])
        if not shown.ok:
            self.problems.append(f"The deploy account may not read the journal of {slot.name}.")
            return
        lines = list(filter(None, map(_journal_line, shown.output.split("\n"))))
        yield from (LogLine(slot.name, line) for line in lines[max(0, len(lines) - last) :])
        if follow:
            argv = [*sudo, *journal_command(slot.name, True, own)]
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            self._context.afterwards.append(lambda: _end(child))
            threading.Thread(target=self._follow, args=(child, slot.name), daemon=True).start()

    def _follow(self, child: subprocess.Popen[bytes], unit: str) -> None:
        for entry in child.stdout or ():
            line = _journal_line(entry.decode(errors="replace"))
            if line:
                self._journaled.append(LogLine(unit, line))


def _end(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):  # If we may not signal sudo, journalctl leaves when its pipe closes.
        child.terminate()
