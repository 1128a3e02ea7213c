"""`logs`: the entries of all hosts, in the order of their times."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from deployer.client.hosts import HostFailure, Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues.logs import LogEntry, ReadLogs, ReadNewLogEntries

_POLL_SECONDS = 0.3
_UNITS = {"seconds secs": 1, "minutes mins": 60, "hours hrs": 3600, "days": 86400, "weeks": 7 * 86400}


def moment(flag: str, text: str | None) -> float | str | None:
    """Seconds ago, or a date as the agent reads one."""
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)(?: ago)?", text.strip().lower()):
        for names, seconds in _UNITS.items():
            if any(name.startswith(ago[2]) for name in names.split()):
                return float(ago[1]) * seconds
    with suppress(ValueError):
        if (date := datetime.fromisoformat(text.strip(" []"))).year > 1970:
            return date.isoformat(timespec="seconds")
    raise Failure(f"--{flag} takes an age or a date, not {text!r}.", 'Write 15m, 2h or 3d, or "2025-01-31 14:00".')


def read(project: Project, progress: Progress, request: ReadLogs) -> Iterator[tuple[str, LogEntry | str]]:
    """A host with an entry, or with what it could not read. The others outlast a host that fails."""
    with Hosts(project, progress) as hosts:
        calls = hosts.start(request)
        while calls:
            found: list[tuple[str, LogEntry]] = []
            for name, answer in hosts.wait(calls).items():
                if isinstance(answer, HostFailure):
                    del calls[name]
                    yield name, f"{answer.message} {answer.fix}".strip()
                else:
                    yield from ((name, problem) for problem in answer.problems)
                    found += [(name, entry) for entry in answer.entries]
            yield from sorted(found, key=lambda each: each[1].time)
            if not request.follow:
                return
            time.sleep(_POLL_SECONDS)
            calls = {host.name: host.start(ReadNewLogEntries()) for host in hosts.each if host.name in calls}
