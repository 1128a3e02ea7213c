"""Whether something is on the disk. `os.path.exists` also says no to what we may not see."""

from __future__ import annotations

import os

from ...protocol.failure import Failure


def is_gone(path: str) -> bool:
    """True only when it is known not to be there."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def require_in_sight(path: str) -> None:
    """For data that would be started anew, empty, if it seemed to be missing."""
    if not os.path.lexists(path) and not is_gone(path):
        raise Failure(
            f"The deploy account may not look at {path}, so we cannot tell whether the live site has data there.",
            "Give it access to the directories above that path.",
        )
