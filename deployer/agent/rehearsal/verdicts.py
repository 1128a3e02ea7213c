"""Whether a release is to blame for a page. Pure."""

from __future__ import annotations

import re
from typing import NamedTuple

from .server import Visit

# UNSURE: nothing shows whose fault it is, so the web tier itself is asked after the switch.
PASS, BLAME, KNOWN, LATER, UNSURE = "pass", "blame", "known", "later", "unsure"
CLOSED = (401, 403)
# No row and no column can cause these.
_IN_THE_CODE = re.compile(
    r'(Class|Interface|Trait|Enum) ".+" not found|Call to undefined (function|method)|Undefined (constant|variable)'
    r"|syntax error|(View|Route|Target class|Class) \S+ (not found|not defined|does not exist)|[Vv]ite manifest"
)


class Page(NamedTuple):
    visit: Visit
    complaint: str  # Empty if it is well.
    is_health: bool = False
    is_listed: bool = False  # The user named it, so it should exist.

    @property
    def status(self) -> int:
        return self.visit.answer.status

    @property
    def has_failed(self) -> bool:
        """As opposed to turning the visitor away."""
        thrown = self.visit.thrown
        return bool(self.complaint and (not 0 < self.status < 500 or (thrown and thrown.is_bug)))

    @property
    def is_in_the_code(self) -> bool:
        thrown = self.visit.thrown
        return bool(thrown and (thrown.kind in ("ParseError", "CompileError") or _IN_THE_CODE.search(thrown.message)))

    @property
    def may_need_migration(self) -> bool:
        """A column that is not there yet gives a schema error, or a null that fails further on."""
        return self.visit.uses_database and not self.is_in_the_code


def complaint(visit: Visit) -> str:
    """For any page but the health check's. One that asks for a login is well."""
    status = visit.answer.status
    if not status:
        return visit.answer.body
    is_well = (status < 400 or status in (*CLOSED, 429)) and not (visit.thrown and visit.thrown.is_bug)
    return "" if is_well else f"answers {status}"


def judge(new: Page, live: Page | None, is_early: bool) -> str:
    """`is_early`: a migration that the release needs has yet to run."""
    if not new.complaint:
        return PASS
    if live and live.complaint and (live.has_failed or not new.has_failed):
        return KNOWN if new.has_failed or new.is_listed or new.is_health else PASS
    if is_early and new.may_need_migration:
        return LATER
    if live or new.is_health or new.is_in_the_code:
        return BLAME
    return UNSURE if new.has_failed or new.is_listed else PASS
