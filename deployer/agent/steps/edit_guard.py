"""A committed file that was edited on the server is never overwritten or pruned in silence."""

from __future__ import annotations

import os
import time

from ...protocol.failure import Failure
from ...protocol.files.entries import Entries, some
from ..release import edits, places
from ..release.ledger import Release
from ..release.shipped import Shipping
from ..release.tree import composer
from ..run import Run
from ..site.history import History

_STARTED = time.time()
_BEFORE_THE_SWITCH = ("before migrate", "after migrate", "before switch")
_BEFORE_THE_SEAL = ("check", "upload", "build")


def require_no_edits(run: Run) -> None:
    if not run.previous:
        return
    live = Release(run.site, run.trees, run.previous)
    lost = require_none_lost(live, run.history, run.trees.source(run.record.id), run.options.discard_edits)
    if lost:
        live.keep_copies(lost)
        Shipping(run.site).claim(live, [path for path in lost if places.is_under(path, live.folders)])
        run.context.note(f"Discarded the changes on the server to {some(lost)}. Copies are in {live.kept}.")


def require_none_lost(live: Release, history: History, incoming: Entries, may_discard: bool) -> list[str]:
    """Returns the edits that are to be discarded."""
    edited, shipping = edits.edits(live, live.went_live(history), live.folders), Shipping(live.site)
    # In a shared folder, a run that was killed may have left its own version.
    ours = [path for path in edited if places.is_under(path, live.folders) and edited[path]]
    ours = [path for path in ours if edited[path] == shipping.placed(path).digest]
    lost = [path for path in edits.lost_to(edited, incoming) if path not in ours]
    if may_discard or not lost:
        return lost
    named = [path if os.path.lexists(live.at(path)) else f"{path} (deleted)" for path in lost]
    raise Failure(
        f"Committed files were changed on the server, and this would undo that: {some(named, 10)}.",
        f"Commit them as they are in {live.site.link}, or add their folder to `shared` if the app writes there. "
        "Or deploy with --discard-edits, which keeps a copy.",
        "\n".join(named[:200]) if len(named) > 10 else "",
    )


def keep_edits(run: Run, name: str) -> None:
    """Copy the edits of a release that is no longer live to where they outlast it."""
    release, live = Release(run.site, run.trees, name), run.site.current()
    edited = edits.edits(release, release.went_live(run.history))
    fresh = release.keep_copies(edits.lost_to(edited, run.trees.source(live) if live else {})) if edited else []
    if fresh:
        run.context.note(
            f"Release {name} had edits that the live one lacks: {some(fresh)}. Copies are in {release.kept}."
        )


def accept_our_changes(run: Run) -> None:
    """By content, since a chmod or a restore from a backup changes the times that would tell."""
    live = Release(run.site, run.trees, run.context.live())
    if not (run.config.hooks or composer.own_scripts(live.top)):
        return
    went_live, changed = live.went_live(run.history), edits.changes(live)
    doubtful = []
    if _moments(run) - (set() if run.is_returning else {"before migrate", "before switch"}):
        # While a hook ran in the live release, so did the app.
        doubtful = [path for path, change in changed.items() if change.at >= max(went_live, _STARTED)]
        live.keep_copies(doubtful)
    live.built.update((path, each.digest) for path, each in changed.items() if each.at < went_live or path in doubtful)
    live.page.save()


def hooks_until(run: Run, release: Release) -> float:
    """Until when a file that appeared in a sealed release was a hook's, and not the app's."""
    return release.went_live(run.history) if _moments(run) & set(_BEFORE_THE_SWITCH) else 0


def has_late_hooks(run: Run) -> bool:
    return bool(_moments(run))


def _moments(run: Run) -> set[str]:
    """When hooks run on this host after a release was sealed."""
    hooks = [hook for hook in run.config.hooks if not hook.local and set(hook.roles) & set(run.context.host.roles)]
    late = [hook for hook in hooks if not hook.on and (hook.before or hook.after) not in _BEFORE_THE_SEAL]
    return {f"before {hook.before}" if hook.before else f"after {hook.after}" for hook in late}
