"""Rows of the proof, as the client gets them, and the cause behind a failed one."""

from __future__ import annotations

import glob
import os
import re
from collections import Counter
from typing import Sequence

from ...protocol import cuts, reports
from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from .horizon import NOT_TERMINATED
from .judge import DOUBT, FAIL, Row
from .slots import GAVE_UP, STOPPED, UNSEEN, Slot


def as_worker(row: Row) -> reports.Worker:
    invocation = row.worker.invocation if row.worker else row.slot and row.slot.launch.invocation
    worker = row.worker if row.state != "missing" else None
    return reports.Worker(
        pid=worker.process.pid if worker else None,
        release=worker.release if worker else None,
        cwd=worker.cwd if worker else None,
        state=row.state,
        evidence=row.evidence,
        kind=invocation.kind.command if invocation else None,
        pool=row.pool,
        user=worker.user if worker else None,
    )


def summary(rows: Sequence[Row]) -> str:
    states = Counter(row.state for row in rows)
    return ", ".join(f"{count} {state}" for state, count in states.items()) or "no workers"


def no_workers() -> Failure:
    fix = 'Set them up (`invoke units` writes the files). For a site without queues, set `workers.mode = "none"`.'
    return Failure("There are no queue workers to prove.", fix)


def start_commands(rows: Sequence[Row]) -> str:
    down: dict[int, list[Slot]] = {}
    for slot in (row.slot for row in rows if row.slot and row.slot.state in (STOPPED, GAVE_UP, UNSEEN)):
        down.setdefault(id(slot.manager), []).append(slot)
    return "\n".join(f"Run: {slots[0].manager.start_command(slots)}" for slots in down.values())


def explain(rows: Sequence[Row], app_errors: str = "") -> Failure:
    """Why these rows are not a pass."""
    failed = [row for row in rows if row.verdict == FAIL] or [row for row in rows if row.verdict == DOUBT]
    named = [f"{row.pool}{f' (pid {row.worker.process.pid})' if row.worker else ''} is {row.state}" for row in failed]
    more = f", and {len(named) - 8} more" if len(named) > 8 else ""
    first = failed[0]
    log = first.slot.manager.log_tail(first.slot) if first.slot and first.state not in ("stale", "draining") else ""
    log = re.sub(r"(?m)^.* \.{3,}.* (RUNNING|DONE) *$", "", log)  # Jobs that went well explain nothing.
    fixes = {
        "stale": "Workers must be started through `current`, and restarted after each switch: `invoke deploy` does so.",
        "draining": "It moves when its job ends. Follow it with `invoke verify --wait 600`.",
    }
    if any(row.worker and row.worker.kind.command == "schedule:work" for row in failed):
        fixes["draining"] = "schedule:work stays on old code. When its task has ended, run `invoke restart`."
    if any(row.evidence == NOT_TERMINATED for row in rows):
        fixes["draining"] = "Horizon stays on old code. When the job has ended, run `invoke artisan horizon:terminate`."
    return Failure(
        f"{', '.join(named[:8])}{more}: {first.evidence}.",
        start_commands(rows) or fixes.get(first.state, ""),
        # A crash loop logs the same lines over and over.
        "\n".join(dict.fromkeys(line.rstrip() for line in f"{log}\n{app_errors}".splitlines() if line.strip())),
    )


class AppLog:
    """The errors that the app logs from now on."""

    def __init__(self, storage: str) -> None:
        self._pattern = f"{glob.escape(storage)}/logs/laravel*.log"
        self._sizes = {path: os.path.getsize(path) for path in glob.glob(self._pattern)}

    def errors(self) -> str:
        text = "\n".join(read_text(path, 1 << 18, self._sizes.get(path, 0)) for path in glob.glob(self._pattern))
        entries = re.findall(r"^\[[^]]+\] (\S+\.(?:ERROR|CRITICAL|ALERT|EMERGENCY): .*)", text, re.MULTILINE)
        # The context repeats the message, and adds only where it was thrown.
        context = r' \{.*"exception":"\[object\].*( at \S+:\d+)\)?$'
        errors = [re.sub(context, r"\1", cuts.beginning(entry, 4000)) for entry in entries]
        return "\n".join(list(dict.fromkeys(errors))[-3:])
