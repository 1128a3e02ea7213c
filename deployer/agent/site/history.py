"""Which releases went live and passed, oldest first."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, Iterable, Mapping, Sequence

from .state import State

# "passed": proven. "unproven": healthy, with an incomplete worker proof. "inherited": left by another tool.
GOOD = ("passed", "unproven", "inherited")
_RECORDS_KEPT = 200
_ID_FORMAT = "%Y%m%d%H%M%S"


@dataclass
class Record:
    id: str
    status: str = "unfinished"  # or "failed", "interrupted", or one of GOOD
    commit: str | None = None
    author: str = ""
    subject: str = ""
    committed_at: float | None = None
    by: str = ""
    created_at: float = 0
    rolled_back: bool = False
    ours: bool = True
    # The migrations that ran with it, each with how it breaks older code, if it does.
    migrations: dict[str, str | None] = field(default_factory=dict)


class History:
    def __init__(self, state: State) -> None:
        self._state = state
        stored = state.read("history") or {}
        self.records = [Record(**fields) for fields in stored.get("releases", [])]
        # When each switch was made, and to which release.
        self.switches: list[tuple[float, str]] = stored.get("switches", [])
        # The shared paths that another tool's release had, and where each leads.
        self.inherited_links: dict[str, str] = stored.get("inherited_links", {})

    def find(self, release: str | None) -> Record | None:
        return next((record for record in self.records if record.id == release), None)

    def save(self, on_disk: Iterable[str]) -> None:
        present = set(on_disk)
        old, recent = self.records[:-_RECORDS_KEPT], self.records[-_RECORDS_KEPT:]
        self.records = [record for record in old if record.id in present] + recent
        releases = [vars(record) for record in self.records]
        self._state.write(
            "history", {"releases": releases, "switches": self.switches[-50:], "inherited_links": self.inherited_links}
        )


def next_id(now: float, taken: Iterable[str]) -> str:
    """The time in UTC, as Capistrano names releases, and later than every such name so far."""
    latest = max((int(name) for name in taken if len(name) == 14 and name.isdigit()), default=0)
    return str(max(int(time.strftime(_ID_FORMAT, time.gmtime(now))), latest + 1))


def fallbacks(records: Sequence[Record], on_disk: Iterable[str], live: str | None) -> list[str]:
    """Where a failed deploy may go back to, best first. What was serving is better than nothing."""
    present = set(on_disk)
    good = [record for record in reversed(records) if record.status in GOOD and record.id in present]
    order = [record.id for record in good if record.id == live]
    order += [record.id for record in good if record.id != live and not record.rolled_back]
    return order + ([live] if live and live not in order else [])


def earlier(records: Sequence[Record], on_disk: Iterable[str], live: str | None) -> list[str]:
    """The good releases before the live one, newest first."""
    ids = [record.id for record in records]
    return fallbacks(records[: ids.index(live)] if live in ids else records, on_disk, None)


def rollback_target(hosts: Sequence[Mapping[str, Any]]) -> str | None:
    """From each host's `live`, `fallbacks`, `earlier` and `is_cut_short`.

    When the hosts disagree, or a run died with a good release live, the last good release is the one to settle on.
    """
    settles = len({host["live"] for host in hosts}) > 1 or any(host["is_cut_short"] for host in hosts)
    return common([host["fallbacks" if settles else "earlier"] for host in hosts])


def common(choices: Sequence[Sequence[str]]) -> str | None:
    """The best release that every host can go to."""
    return next((release for release in choices[0] if all(release in others for others in choices)), None)


def migrations_after(records: Sequence[Record], release: str) -> dict[str, str | None]:
    ids = [record.id for record in records]
    later = records[ids.index(release) + 1 :] if release in ids else []
    return {name: breaks for record in later for name, breaks in record.migrations.items()}


def surplus(records: Sequence[Record], on_disk: Iterable[str], keep: int, live: str | None) -> list[str]:
    """Our releases that are no longer wanted. Only good ones count toward `keep`."""
    present = set(on_disk)
    ours = [record for record in reversed(records) if record.ours and record.id in present]
    good = sorted((record for record in ours if record.status in GOOD), key=lambda record: record.id != live)
    kept = {live, *(record.id for record in good[:keep])}
    return [record.id for record in reversed(ours) if record.id not in kept]
