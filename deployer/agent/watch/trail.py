"""The agent's side of the trail in php/prologue.php: how a release's requests, jobs and polls have ended."""

from __future__ import annotations

import fcntl
import json
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, Iterable, NamedTuple, Sequence

from ..php import edge
from ..site import access
from ..site.paths import CONFIG_CACHE
from ..web import beacon
from .faults import DIED_AFTER, DIED_IN, JOB, POLL, REQUEST, Fault

_NAME = "trail.log"
_TURNS, _SECONDS = 3, 1.5
_MOST_BYTES = 4 << 20
_MOST_OF_A_KIND, _MOST_KINDS = 50, 2000


@dataclass
class Loop:
    """What one worker has told."""

    turns: int = -1  # Complete ones, whose poll did not throw. The first word comes as the first turn begins.
    at: float = 0  # When it last began a turn.
    age: float = 0  # When the last was complete, from the end of its boot.
    failed_polls: int = 0  # In a row.
    poll_fault: Fault | None = None
    has_thrown: bool = False  # In this turn.
    job: str = ""  # Its last.
    job_id: str = ""
    is_running: bool = False
    has_succeeded: bool = False
    turns_since_job: int = 0
    status: int | None = None  # The exit code, once Laravel itself has ended it.

    @property
    def is_proven(self) -> bool:
        return self.turns >= _TURNS and self.age >= _SECONDS and not self.failed_polls

    @property
    def is_nearly_proven(self) -> bool:
        return self.age < _SECONDS and abs(self.age + time.time() - self.at - _SECONDS) < 0.15

    @property
    def has_broken_off(self) -> bool:
        """If it has ended: it was in its loop, and did not leave that as Laravel does."""
        return self.turns >= 0 and (self.status is None or self.is_running)

    @property
    def ending_job(self) -> str:
        """The job that ended the worker, if it has ended: by a timeout, a fatal error or a lost connection."""
        has_left_after_it = self.status is not None and not (self.turns_since_job or self.has_succeeded)
        return self.job if self.is_running or has_left_after_it else ""


@dataclass
class Line:
    """As every released prologue has written it."""

    event: str
    name: str
    pid: int
    at: float
    age: float = 0
    id: str = ""
    status: int = 0
    is_ours: bool = False
    is_turned_away: bool = False  # By an exception that became a redirect, such as a guest's. Its page never ran.


class Thrown(NamedTuple):
    kind: str
    message: str
    frames: list[tuple[str, int]]
    functions: Sequence[str] = ()


class Tally:
    def __init__(self) -> None:
        self.served: Counter[str] = Counter()  # By route or job.
        self.well: Counter[str] = Counter()  # By REQUEST or JOB.
        self.ill: Counter[str] = Counter()
        self.counts: Counter[tuple[str, tuple[str, str]]] = Counter()  # By route or job, and cause.
        self.last_at: dict[tuple[str, tuple[str, str]], float] = {}
        self.faults: list[Fault] = []  # The first few of each count.

    def serve(self, what: str, name: str, count: int = 1) -> None:
        self.served[name] += count
        self.well[what] += count

    def failed_share(self, what: str) -> float:
        return self.ill[what] / max(1, self.ill[what] + self.well[what])

    def add(self, fault: Fault) -> None:
        key = fault.name, fault.cause
        self.ill[fault.what] += 1
        if key in self.counts or len(self.counts) < _MOST_KINDS:
            self.counts[key] += 1
            self.last_at[key] = fault.at
            if self.counts[key] <= _MOST_OF_A_KIND:
                self.faults.append(fault)


def _is_gone(pid: int) -> bool:
    """/proc may hide another account's process."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _fault(what: str, name: str, said: Line, thrown: Thrown | None, id: str = "") -> Fault:
    kind, message, frames, functions = thrown or Thrown(f"Status {said.status}", "", [])
    return Fault(what, name, kind, message, [(path, line) for path, line in frames], said.at, id, functions)


def _path_in(release: str) -> str:
    return f"{release}/{os.path.dirname(CONFIG_CACHE)}/{_NAME}"


def is_taken(release: str) -> bool:
    return os.path.exists(_path_in(release))


class Trail:
    """The release writes to it for as long as this process has it open."""

    def __init__(self, release: str, writers: Iterable[int]) -> None:
        self._path = _path_in(release)
        self._release = release
        self._writers = list(writers)
        self.tally = Tally()
        self.loops: dict[int, Loop] = {}
        self.has_requests = self.has_visitors = self.has_workers = False
        self.polls_threw = False
        self._files = [self._open()]

    def _open(self) -> BinaryIO:
        staged = f"{self._path}.{os.getpid()}"
        file = open(os.open(staged, os.O_RDONLY | os.O_CREAT, 0o600), "rb")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        for uid in self._writers:
            with suppress(KeyError):  # An account that has no name.
                access.grant(uid, staged, access.WRITE)
        os.rename(staged, self._path)
        return file

    @property
    def is_installed(self) -> bool:
        return _NAME in beacon.cached_config(self._release)

    @property
    def is_ours(self) -> bool:
        """A later run takes the name."""
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._files[-1].fileno()))
        except OSError:
            return False

    def read(self) -> None:
        for file in self._files:
            while line := file.readline():
                if not line.endswith(b"\n"):
                    file.seek(-len(line), os.SEEK_CUR)
                    break
                self.hear(line)
        # A long watch on a busy site must not fill the disk. The last file stays for whoever has just opened it.
        if self._files[-1].tell() > _MOST_BYTES and self.is_ours:
            with suppress(OSError):
                self._files.append(self._open())
            while len(self._files) > 2:
                self._files.pop(0).close()

    def hear(self, line: bytes) -> None:
        try:
            fields = dict(json.loads(line))
            said: Line = edge.typed("Line", fields, globals())
            error = Thrown(*fields["error"]) if fields.get("error") else None
        except (ValueError, TypeError):  # A full disk tears a line.
            return
        event, name = said.event, said.name
        if event == "request":
            return self._hear_request(said, error)
        loop, self.has_workers = self.loops.setdefault(said.pid, Loop()), True
        if event == "turn":
            if not loop.has_thrown:
                loop.turns, loop.age, loop.failed_polls = loop.turns + 1, said.age, 0
            loop.at = said.at
            loop.has_thrown, loop.is_running, loop.turns_since_job = False, False, loop.turns_since_job + 1
        elif event == "poll":
            loop.failed_polls, loop.has_thrown = loop.failed_polls + (not loop.has_thrown), True
            loop.poll_fault, self.polls_threw = _fault(POLL, "", said, error), True
        elif event == "job":
            loop.job, loop.job_id, loop.turns_since_job = name, said.id or str(said.at), 0
            loop.is_running, loop.has_succeeded = True, False
        elif event == "stop":
            loop.status = said.status
        elif loop.is_running:
            loop.is_running, loop.has_succeeded = False, event == "ended" and not error
            self.tally.serve(JOB, loop.job, loop.has_succeeded)
            if error:
                self.tally.add(_fault(JOB, loop.job, said, error, loop.job_id))

    def _hear_request(self, said: Line, error: Thrown | None) -> None:
        self.has_requests, self.has_visitors = True, self.has_visitors or not said.is_ours
        if said.status < 400:
            self.tally.serve(REQUEST, said.name, not said.is_turned_away)
        elif said.status >= 500 and said.status != 503:  # That one is on purpose, as in maintenance mode.
            self.tally.add(_fault(REQUEST, said.name, said, error))

    def bury(self, pids: Iterable[int]) -> None:
        """Those workers have died. If a job was the last thing that one did, the job did not go well after all."""
        for loop in filter(None, (self.loops.pop(pid, None) for pid in pids)):
            if loop.ending_job or (loop.job and loop.turns_since_job <= 1 and loop.status is None):
                self.tally.serve(JOB, loop.job, -loop.has_succeeded)
                self.tally.add(Fault(JOB, loop.job, DIED_IN if loop.ending_job else DIED_AFTER, id=loop.job_id))

    def bury_the_gone(self) -> None:
        """Of a release whose workers nobody else follows."""
        gone = [pid for pid in self.loops if _is_gone(pid)]
        self.read()  # Their last words.
        self.bury([pid for pid in gone if self.loops[pid].has_broken_off])
        for pid in gone:
            self.loops.pop(pid, None)

    def close(self) -> None:
        if self.is_ours:
            with suppress(OSError):
                os.unlink(self._path)
        for file in self._files:
            file.close()
