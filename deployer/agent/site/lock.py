"""One change at a time. The lock dies with its holder; the journal outlives it, and says how far it got."""

from __future__ import annotations

import fcntl
import os
import time
from typing import TYPE_CHECKING, Callable

from ...protocol.failure import Failure
from .. import flush
from .state import State, Stored

if TYPE_CHECKING:
    from ...protocol.site import Freeze

_TIDY_SECONDS = 60


def utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))


def _acquire(descriptor: int, seconds: float, waiting: Callable[[], None]) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            waiting()
            time.sleep(0.02)
        else:
            return True


def holder(state: State) -> str:
    journal = state.read("journal")
    if not journal:
        return "another run"
    return f"the {journal['action']} that {journal['by']} began at {utc(journal['began'])} (now at {journal['step']})"


def refusal(state: State) -> Failure:
    return Failure(f"The site is locked by {holder(state)}.", "Wait for it, or queue with --lock-wait SECONDS.")


def is_held(state: State) -> bool:
    """Whether a change is under way. It takes no lock itself, so it can refuse no one."""
    try:
        inode = os.stat(state.path("lock")).st_ino
    except FileNotFoundError:
        return False
    with open("/proc/locks") as locks:
        return any("FLOCK" in line and f":{inode} " in line for line in locks)


def interruption(journal: Stored) -> str:
    release = f" of {journal['release']}" if journal.get("release") else ""
    return (
        f"The {journal['action']}{release} that {journal['by']} began at {utc(journal['began'])} was cut off at "
        f"the {journal['step']} step: its agent was killed or gave up waiting, or the server restarted."
    )


def left_unsettled(journal: Stored | None, live: str | None) -> bool:
    """Whether a run died before its release was live, or on its way back, so that undoing it means staying put."""
    if not journal:
        return False
    return bool(journal.get("going_back")) or (journal["action"] != "rollback" and journal.get("release") != live)


class Lock:
    def __init__(self, state: State, action: str, by: str, wait: float, waiting: Callable[[], None]) -> None:
        self._state = state
        self.descriptor = os.open(state.path("lock"), os.O_RDONLY | os.O_CREAT, 0o644)
        if not _acquire(self.descriptor, wait, waiting):
            raise refusal(state)
        # Nobody held the lock, so a journal that is still here belongs to a run that died.
        self.interrupted = state.read("journal")
        self.found_damaged = "journal" in state.damaged
        self._journal: Stored = {"action": action, "by": by, "began": time.time(), "release": None}
        self.found_lowered = bool(self.interrupted and self.interrupted.get("lowered"))
        self.record("check", lowered=self.found_lowered, going_back=False)
        try:
            # The last run may still be deleting old releases. It stops as soon as it sees our journal.
            self._tidying = os.open(state.path("tidy.lock"), os.O_RDONLY | os.O_CREAT, 0o644)
            if not _acquire(self._tidying, _TIDY_SECONDS, waiting):
                raise Failure("The last deploy is still deleting old releases.", "Check the disk, and try again.")
        except BaseException:
            self.release()
            raise

    def record(self, step: str, **fields: object) -> None:
        journal = {**self._journal, **fields, "step": step}
        if journal != self._journal:  # Each write waits for the disk.
            self._state.write("journal", journal)
            self._journal = journal

    def release(self, note: Callable[[str], object] = bool, keep_interruption: bool = True) -> None:
        """Let the next run in. Tidying stays ours until this process ends."""
        if keep_interruption and self.interrupted:
            self._state.write("journal", self.interrupted)
        else:
            self._state.remove("journal")
        flush.names_in(self._state.directory, note)
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)  # Also for any daemon that a migration started.

    def wanted(self) -> bool:
        return os.path.exists(self._state.path("journal.json"))


def read_freeze(state: State) -> Freeze | None:
    """Only `invoke lock` makes that file, so a damaged one is still a freeze."""
    freeze = state.read("freeze")
    if "freeze" in state.damaged:
        freeze = {"by": "someone", "at": os.path.getmtime(state.path("freeze.json")), "reason": state.damage("freeze")}
    if not freeze:
        return None
    from ...protocol.site import Freeze

    return Freeze(freeze["by"], freeze["at"], freeze["reason"])


def require_unfrozen(state: State) -> None:
    freeze = read_freeze(state)
    if freeze:
        raise Failure(
            f"Deploys were frozen by {freeze.by} at {utc(freeze.at)}: {freeze.reason}",
            "Lift it with `invoke unlock`.",
        )
