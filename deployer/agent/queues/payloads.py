"""What an excerpt of a job's payload says. The rest is the job's own data, and can be large."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from ...protocol.queues.snapshot import Job


def _text(name: str, excerpt: str) -> str:
    found = re.search(rf'[{{,]"{name}":("(?:[^"\\]|\\.)*")', excerpt)
    with suppress(ValueError):
        return str(json.loads(found[1])) if found else ""
    return ""


def _number(name: str, excerpt: str) -> float | None:
    found = re.search(rf'[{{,]"{name}":"?(\d+(?:\.\d+)?)"?[,}}]', excerpt)
    return float(found[1]) if found else None


def parse(excerpt: str) -> Job:
    # Laravel 12.11 added createdAt, and Horizon has pushedAt. A job that was tried keeps its first stamp.
    stamp = _number("createdAt", excerpt) or _number("pushedAt", excerpt)
    is_fresh = stamp and not _number("attempts", excerpt)
    return Job(
        _text("displayName", excerpt) or "an unnamed job",
        _text("commandName", excerpt),
        _number("timeout", excerpt),
        stamp + (_number("delay", excerpt) or 0) if stamp and is_fresh else None,
    )
