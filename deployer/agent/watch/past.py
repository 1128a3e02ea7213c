"""What the releases before the new one have failed at, as far as the app has kept a record."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from ...protocol.failure import Failure
from ..php import workers as php
from ..site import history
from ..site.state import State
from . import logged
from .faults import CLOSURE, Fault

if TYPE_CHECKING:
    from ..context import Context

_LOG_BYTES = 32 << 20
_FAILED_JOBS = 1000


class Past:
    def __init__(self, context: Context, new: str) -> None:
        self._site = context.site
        faults = list(logged.in_logs(context.site.release(new), _LOG_BYTES))
        self.has_log = bool(faults)
        with suppress(Failure):
            failed = php.newest_failed(context.app(new), _FAILED_JOBS)
            faults += [logged.of_failed_job(job.name, job.exception, job.id) for job in failed]
        # What a release was rolled back for is no excuse for its next try.
        records = history.History(State(context.site.state)).records
        self._bad = {each.id for each in records if each.rolled_back or each.status not in history.GOOD}
        self._releases: dict[object, set[str]] = {}
        for fault in faults:
            release = self.release_of(fault)
            named = re.match(r"\S+", fault.message)
            for key in [self._key(fault), *([fault.name or (named and named[0])] if fault.tells_of_a_death else [])]:
                self._releases.setdefault(key, set()).update([release] if release and release != new else [])

    def release_of(self, fault: Fault) -> str | None:
        return next(filter(None, (self._site.release_of(path) for path, _ in fault.frames)), None)

    def _key(self, fault: Fault) -> object:
        """PHP's own messages are alike all over an app, so where it was thrown counts too."""
        is_warning = fault.kind == "ErrorException"  # Laravel's handler comes first in its trace.
        if not ((fault.is_php_error or is_warning) and fault.frames):
            return fault.cause
        path, release = fault.frames[0][0], self._site.release_of(fault.frames[0][0])
        if "/views/" in path or re.match(CLOSURE, path):  # Such a path differs from release to release.
            return fault.cause
        functions = tuple("{closure" if "{closure" in name else name for name in fault.functions[: 2 + is_warning])
        return fault.cause, path.partition(f"/{release}/")[2] if release else path, functions

    def has(self, fault: Fault, old: str | None) -> bool:
        """Whether that release had it, or a good one before it."""
        releases = self._releases.get(fault.name if fault.is_death else self._key(fault), set())
        return old in releases or bool(releases - self._bad)
