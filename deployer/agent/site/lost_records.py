"""Making up for a history that was damaged or removed, from what is on the disk."""

from __future__ import annotations

import copy
import os
import re
from typing import TYPE_CHECKING

from ...protocol.cuts import read_text
from ..release.tree.store import Trees
from . import other_tools
from .history import UNKNOWN, History, Record

if TYPE_CHECKING:
    from ..context import Context


def restore(context: Context, history: History) -> None:
    """In memory. A release is recorded before it is made, so one of ours that has no record has lost it."""
    site, live = context.site, context.site.current()
    trees = Trees(site.releases, site.state)
    unrecorded = [name for name in site.names() if not history.find(name)]
    ours = [name for name in unrecorded if trees.owns(name, "") is not None]
    if not (ours or history.is_damaged):
        lost = []
    else:
        lost = [name for name in unrecorded if name in ours or name != live]
        _restore_inherited_links(context, history)
    for name in lost:
        directory = site.release(name)
        commit = re.fullmatch(r"[0-9a-f]{40,64}", read_text(f"{directory}/REVISION").strip())
        record = Record(name, UNKNOWN, commit and commit[0], ours=name in ours, created_at=os.path.getmtime(directory))
        # Ours are named in order of time, and another tool's came before them.
        later = [other for other in history.records if other.ours and (other.id > name or not record.ours)]
        history.records.insert(history.records.index(later[0]) if later else len(history.records), record)
    serving = history.find(live)
    if serving and serving.status == UNKNOWN:
        serving.status = "unproven"


def _restore_inherited_links(context: Context, history: History) -> None:
    """What the live release shares without being told to, it took over from another tool."""
    blank = copy.copy(history)
    blank.records, blank.inherited_links = [], {}
    other_tools.adopt(context.site, blank)
    for path, target in blank.inherited_links.items():
        if path not in (".env", "storage", "public/storage", *context.config.shared):
            history.inherited_links.setdefault(path, target)
