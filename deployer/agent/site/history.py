"""Which releases went live and passed, oldest first."""

from __future__ import annotations

import glob
import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Iterable, Sequence

from ...protocol.releasing import WaysBack
from ...protocol.stored import fits
from . import shapes
from .state import State

# "passed": proven. "unproven": healthy, with an incomplete worker proof. "inherited": left by another tool.
GOOD = ("passed", "unproven", "inherited")
# Its record was lost, so it may have passed or failed.
UNKNOWN = "unknown"
_RECORDS_KEPT = 200


@dataclass
class Record:
    id: str
    status: str = "unfinished"  # or "failed", "interrupted", UNKNOWN, or one of GOOD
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
    # For a release that env-push made: the deploy that its code came from.
    copy_of: str | None = None

    @property
    def code(self) -> str:
        """Releases with the same code are one step of the history."""
        return self.copy_of or self.id


class History:
    def __init__(self, state: State) -> None:
        self._state = state
        stored = state.read("history") or {}
        self.is_damaged = "history" in state.damaged
        releases = _legible(state.damaged["history"]) if self.is_damaged else stored.get("releases", [])
        self.records = [Record(**{name: fields.get(name) for name in shapes.RELEASE}) for fields in releases]
        # When each switch was made, and to which release.
        self.switches: list[tuple[float, str]] = stored.get("switches", [])
        # The shared paths that another tool's release had, and where each leads.
        self.inherited_links: dict[str, str] = stored.get("inherited_links", {})
        if stored.get("version") == 1:
            self._recognise_pushes()
            self._share_rollbacks()

    def find(self, release: str | None) -> Record | None:
        return next((record for record in self.records if record.id == release), None)

    def save(self, on_disk: Iterable[str]) -> None:
        self._share_rollbacks()
        present = set(on_disk)
        old, recent = self.records[:-_RECORDS_KEPT], self.records[-_RECORDS_KEPT:]
        self.records = [record for record in old if record.id in present] + recent
        releases = [vars(record) for record in self.records]
        self._state.write(
            "history", {"releases": releases, "switches": self.switches[-50:], "inherited_links": self.inherited_links}
        )

    def _share_rollbacks(self) -> None:
        """It is code that is rolled back from. Of the releases that have it, the one that was live last says so."""
        good = {record.id: record for record in self.records if record.status in GOOD}
        is_left = {good[name].code: good[name].rolled_back for _, name in self.switches if name in good}
        for record in good.values():
            record.rolled_back = is_left.get(record.code, record.rolled_back)

    def _recognise_pushes(self) -> None:
        """Version 1 did not mark what env-push made: the live commit again, with a .env saved before the switch."""
        backups = glob.glob(f"{glob.escape(self._state.path('env-backups'))}/*.env")
        saved = [os.path.basename(path)[:14] for path in backups]
        seen = {name for _, name in self.switches[:1]}
        for (earlier_at, before), (moment, name) in zip(self.switches, self.switches[1:]):
            live, record = self.find(before), self.find(name)
            if live and record and name not in seen and record.commit == live.commit and not record.migrations:
                # The client's clock gave `created_at`, and may be ahead. A backup's name has whole seconds.
                began = max(earlier_at, min(record.created_at, moment - 2))
                if any(stamp(began) <= second <= stamp(moment) for second in saved):
                    record.copy_of = live.code
            seen.add(name)


def _legible(text: str) -> list[Any]:
    """The records that are still whole in a damaged file."""
    found = {}
    for start in re.finditer(r'\{\s*"id"', text):
        with suppress(ValueError, RecursionError):
            fields = json.JSONDecoder().raw_decode(text, start.start())[0]
            if fits(fields, shapes.RELEASE):
                found[fields["id"]] = fields
    return list(found.values())


def stamp(moment: float) -> str:
    """The time in UTC, as Capistrano names releases."""
    return time.strftime("%Y%m%d%H%M%S", time.gmtime(moment))


def next_id(now: float, taken: Iterable[str]) -> str:
    """Later than every such name so far."""
    latest = max((int(name) for name in taken if len(name) == 14 and name.isdigit()), default=0)
    return str(max(int(stamp(now)), latest + 1))


def fallbacks(records: Sequence[Record], on_disk: Iterable[str], live: str | None) -> list[str]:
    """Where a failed deploy may go back to, best first. What was serving is better than nothing."""
    present = set(on_disk)
    good = [record for record in reversed(records) if record.status in GOOD and record.id in present]
    order = [record.id for record in good if record.id == live]
    order += [record.id for record in good if record.id != live and not record.rolled_back]
    return order + ([live] if live and live not in order else [])


def earlier(records: Sequence[Record], on_disk: Iterable[str], live: str | None) -> list[str]:
    """The releases that a rollback could mean, newest first: those with earlier code that are not known to be bad."""
    codes, present = [record.code for record in records], set(on_disk)
    own = next((record for record in records if record.id == live), None)
    if own and own.status in GOOD:
        older = set(codes[: codes.index(own.code)])
        records = [record for record in records if record.code in older]
    elif own:  # An env-push that was cut off is undone by the release that it copied.
        records = records[: records.index(own)]
    usable = [record for record in records if record.status in (*GOOD, UNKNOWN) and not record.rolled_back]
    return [record.id for record in reversed(usable) if record.id in present]


def rollback_target(hosts: Sequence[WaysBack]) -> str | None:
    """When the hosts disagree, or a run died with a good release live, they settle on the last good release."""
    settles = len({host.live for host in hosts}) > 1 or any(host.is_cut_short for host in hosts)
    return common([host.fallbacks if settles else host.earlier for host in hosts])


def common(choices: Sequence[Sequence[str]]) -> str | None:
    """The best release that every host can go to."""
    return next((release for release in choices[0] if all(release in others for others in choices)), None)


def migrations_after(records: Sequence[Record], release: str) -> dict[str, str | None]:
    ids = [record.id for record in records]
    later = records[ids.index(release) + 1 :] if release in ids else []
    return {name: breaks for record in later for name, breaks in record.migrations.items()}


def surplus(records: Sequence[Record], on_disk: Iterable[str], keep: int, live: str | None) -> list[str]:
    """Our releases that are no longer wanted. Only good ones count toward `keep`, and each code comes before a copy."""
    present = set(on_disk)
    ours = [record for record in reversed(records) if record.ours and record.id in present]
    good = sorted((record for record in ours if record.status in GOOD), key=lambda record: record.id != live)
    codes = [record.code for record in good]
    ranked = sorted(good, key=lambda record: good[codes.index(record.code)] is not record)
    kept = {live, *(record.id for record in ranked[:keep])}
    newer: set[str] = set()
    for record in ours:
        if record.status in GOOD:
            newer.add(record.code)
        elif record.status == UNKNOWN and len(newer) < keep:
            kept.add(record.id)
    return [record.id for record in reversed(ours) if record.id not in kept]
