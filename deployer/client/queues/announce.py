"""Telling the team's chat when `doctor`'s findings have changed."""

import time
from collections.abc import Collection

from deployer.client.hosts import HostFailure, Hosts, first_failure
from deployer.client.queues import words
from deployer.client.queues.findings import Diagnosis
from deployer.config.load import Project
from deployer.output import notifications
from deployer.output.progress import Progress
from deployer.protocol.events import Note
from deployer.protocol.queues.announced import Announced, ReadAnnounced, RecordAnnounced
from deployer.protocol.queues.snapshot import Finding

_MOST_SHOWN = 10


def _label(finding: Finding) -> str:
    """Without its message, whose counts and ages differ on every run."""
    return f"{finding.severity} {finding.id} on {finding.host}"


def changes(diagnosis: Diagnosis, before: Collection[str]) -> tuple[list[str], list[str]]:
    """The labels of today's errors and warnings, and the lines to send. None if nothing has changed."""
    found = {_label(finding): finding for finding in reversed(diagnosis.findings) if finding.severity != "info"}
    new, gone = sorted(found.keys() - set(before)), sorted(set(before) - found.keys())
    if not new and not gone:
        return sorted(found), []
    lines = [f"New {label}: {words.clipped(found[label].message.splitlines()[0])}" for label in new[:_MOST_SHOWN]]
    lines += [f"And {len(new) - _MOST_SHOWN} more."] * (len(new) > _MOST_SHOWN)
    # What could not be looked at may still be wrong.
    is_blind = any(finding.id in ("host-unreachable", "app-broken", "store-unreadable") for finding in found.values())
    lines += [f"{'No longer seen' if is_blind else 'Resolved'}: {words.some(gone, _MOST_SHOWN)}."] * bool(gone)
    lines += [f"Still there: {words.some(sorted(found.keys() - set(new)), _MOST_SHOWN)}."] * (len(found) > len(new))
    return sorted(found), lines + ["No errors or warnings."] * (not found)


def announce(project: Project, progress: Progress, diagnosis: Diagnosis) -> None:
    """A message that was not delivered is sent again by the next run."""
    with Hosts(project, progress) as hosts:
        known = [one for one in hosts.wait(hosts.start(ReadAnnounced())).values() if not isinstance(one, HostFailure)]
        labels, lines = changes(diagnosis, max(known, key=lambda one: one.at, default=Announced()).findings)
        if lines and notifications.send_findings(project, progress, lines, diagnosis.as_dict()):
            kept = hosts.wait(hosts.start(RecordAnnounced(Announced(time.time(), labels))))
            if None not in kept.values() and (failure := first_failure(kept)):
                progress.event("", Note(f"These findings will be announced again. {failure.message}"))
