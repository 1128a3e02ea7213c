"""The three kinds of migration, and the moments at which one can run."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .changes import Change

ADDS, REMOVES, BREAKS_BOTH = "adds", "removes", "breaks_both"
# In their order. HELD is after the switch too, with traffic held.
BEFORE, HELD, AFTER, LAST = MOMENTS = "before_switch", "held", "after_switch", "after_proof"


class Migration(NamedTuple):
    name: str
    path: str  # From the top of the release.
    is_skipped: bool = False  # Its shouldRun() is false, for now.
    kind: str = ADDS
    reason: str = ""
    when: str = BEFORE
    # For the history: "drops", "renames", "requires" or "marked", when older code may not work after it.
    breaks: str | None = None
    changes: tuple[Change, ...] = ()
    is_vouched_for: bool = False  # Marked to run before the switch: its author knows that the live release can take it.

    @property
    def is_schema_dump(self) -> bool:
        return not self.path.endswith(".php")
