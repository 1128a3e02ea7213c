"""Making up for a history that was damaged or removed, from what is on the disk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..release.tree.store import Trees
from . import other_tools
from .history import UNKNOWN, History

if TYPE_CHECKING:
    from ..context import Context


def restore(context: Context, history: History) -> None:
    """In memory. A release is recorded before it is made, so one of ours that has no record has lost it."""
    site, live = context.site, context.site.current()
    trees = Trees(site.releases, site.state)
    unrecorded = [name for name in site.names() if not history.find(name)]
    ours = [name for name in unrecorded if trees.source(name)]
    has_lost = bool(ours or history.is_damaged)
    # What the live release shares without being told to, it took over from another tool.
    for path, target in other_tools.outward_links(site, site.release(live)).items() if has_lost and live else ():
        if path not in (".env", "storage", "public/storage", *context.config.shared):
            history.inherited_links.setdefault(path, target)
    for name in [name for name in unrecorded if has_lost and (name in ours or name != live)]:
        record = other_tools.record_from_disk(site, name, UNKNOWN, ours=name in ours)
        # Ours are named in order of time, and another tool's came before them.
        later = [other for other in history.records if other.ours and (other.id > name or not record.ours)]
        history.records.insert(history.records.index(later[0]) if later else len(history.records), record)
    serving = history.find(live)
    if serving and serving.status == UNKNOWN:
        serving.status = "unproven"
