"""Making what was written outlast a power cut. The kernel keeps file contents in memory for longer than their names."""

from __future__ import annotations

import errno
import os
import time
from typing import Callable

from ..protocol import programs
from . import commands

_SYNC = ("sync", "-f")
_SECONDS = 600
_FIX = "Look for disk errors with: sudo dmesg -T"


def file_systems(*paths: str) -> None:
    """One pass over a file system takes far less than an fsync for each of a release's thousands of files."""
    done = commands.run([*_SYNC, *paths], timeout=_SECONDS)
    programs.require(done, "Writing the release to the disk", _FIX)


def unless_stopped(path: str, checkpoint: Callable[[], None]) -> None:
    """The same, as background work: `checkpoint` may raise to end the wait."""
    child = commands.start([*_SYNC, path], "/", None)
    while child.poll() is None:
        checkpoint()
        time.sleep(0.005)


def names_in(directory: str, note: Callable[[str], object]) -> None:
    """After a rename or a removal, which has happened whether or not this succeeds."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # A file system that has no such call.
            note(f"Could not flush {directory} ({error.strerror}): a power cut could undo its last change. {_FIX}")
