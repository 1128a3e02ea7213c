"""The files that a release does not own alone: what the app wrote, and its own files in shared directories."""

from __future__ import annotations

import os
from contextlib import contextmanager
from functools import partial
from typing import Collection, Iterator

from ...protocol.files.entries import Entries, some
from ..context import Context
from ..php import settings as php
from ..release import ledger, loose, places
from ..release.carrying import Carrying
from ..release.ledger import Release
from ..release.places import Places
from ..release.shipped import Shipping
from ..release.tree.store import Trees
from ..run import Run
from ..site import open_up, shared
from ..site.history import GOOD, History
from . import edit_guard


def link_shared(run: Run) -> dict[str, str]:
    """Link the shared paths, and put the release's own files into them. Returns where each path leads."""
    new, live, shipping = _release(run, run.record.id), _live(run), Shipping(run.site)
    links = run.history.inherited_links
    prefixes = tuple(f"{directory}/" for directory in ("storage", *run.config.shared, *links))
    own = [path for path in new.source if path.startswith(prefixes)]
    # A copy of the live release, as env-push makes, lacks those that the app has changed.
    before = live.shipped if live else {}
    new.shipped.update(
        (path, before[path]) for path in own if path in before and before[path][2] == new.source[path].digest
    )
    shipping.take(new, own)
    targets = shared.link_paths(run.site, new.name, run.config.shared, links, partial(_is_in_git, live, new.source))
    _deliver(run, new, live)  # Before the build, which may read them.
    return targets


@contextmanager
def as_the_live_release_has_them(run: Run) -> Iterator[bool]:
    """The new release's files in shared directories may be what breaks the live one. Gives whether any differ."""
    new, live = _release(run, run.record.id), _live(run)
    if not live or all(new.shipped.get(path, fields) == fields for path, fields in live.shipped.items()):
        yield False
        return
    try:
        _deliver(run, live, None)
        yield True
    finally:
        _deliver(run, new, live)


def foretell(context: Context, history: History, trees: Trees, discards_edits: bool) -> None:
    """For `plan`: raise what a deploy would."""
    site, name = context.site, context.site.current()
    if not name:
        return
    live, incoming = Release(site, trees, name), trees.previewed
    if lost := edit_guard.require_none_lost(live, history, incoming, discards_edits):
        context.note(f"The changes on the server to {some(lost)} would be discarded, and copies kept.")
    for path in (".env", "storage", *context.config.shared):
        if path not in history.inherited_links:
            shared.require_no_clash(site, path, partial(_is_in_git, live, incoming))


def carry_forward(run: Run, accounts: Collection[int]) -> None:
    """Once the new release is built and sealed."""
    new, live = _release(run, run.record.id), _live(run)
    _learn_places(run, new)
    if live and not live.places and run.context.app(live.name).boots:
        _learn_places(run, live)
    _carry(run, live, new)
    for uid in accounts:
        open_up.for_uploads(uid, new.top, places.to_write_in(new))
        if live:
            used = {*new.places["disks"], *map(os.path.dirname, new.passed_on.part("files"))}
            open_up.as_before(uid, new.top, live.top, used)


def carry_back(run: Run, release: str) -> None:
    """Before `current` returns to that release. Nothing here may stop that."""
    name = run.site.current()
    if not name or name == release:
        return
    with run.tolerating(f"give release {release} the files that the app wrote"):
        live, target = _release(run, name), _release(run, release)
        if not target.places and not live.places and run.context.app(release).boots:
            _learn_places(run, target)
        _collect(run, target, live)
        Carrying(live, target, run.context.note).link_configured(run.config.shared)
        _carry(run, live, target)


def catch_up(run: Run, others: Collection[str] = ()) -> None:
    """Give the live release what the app has written into those that this run left, and `others`. Safe at any time."""
    name = run.site.current()
    if not name:
        return
    with run.tolerating("bring over the files that the app wrote during the switch"):
        live = _release(run, name)
        for other in sorted({*run.were_live, *others} & {*run.site.names()} - {name}):
            _collect(run, _release(run, other), live)


def settle(run: Run) -> None:
    """At the end of every run: leave the live release, whichever that is, with the files that belong to it."""
    # One that never served has nothing of the app's.
    served = [record.id for record in run.history.records if record.status in GOOD]
    catch_up(run, served + [release for _, release in run.history.switches])
    name = run.site.current()
    if not name:
        return
    with run.tolerating(f"put release {name}'s files into the shared directories"):
        live, shipping, ids = _release(run, name), Shipping(run.site), [record.id for record in run.history.records]
        is_after_hooks = name != run.previous and edit_guard.has_late_hooks(run)
        has_new_links = is_after_hooks and Carrying(_live(run), live, run.context.note).repeat_links()
        if name != run.release or run.is_rollback or has_new_links:
            _deliver(run, live, None)
        stuck = shipping.withdraw(live, ids[ids.index(name) + 1 :] if name in ids else [])
        if stuck:
            run.context.note(f"The deploy account may not remove {some(stuck)}, which release {name} does not have.")
    for left in sorted(run.were_live - {name}):
        with run.tolerating(f"look for edits in release {left}"):
            edit_guard.keep_edits(run, left)


def finish(run: Run) -> None:
    """After the last hook."""
    with run.tolerating("record what the build and the hooks wrote"):
        if run.has_switched:
            edit_guard.accept_our_changes(run)
        ledger.forget_pruned(run.site)
        Shipping(run.site).forget_unused(_release(run, name) for name in run.site.names())


def only_copies(run: Run, name: str) -> list[str]:
    """Those of a release's new files that would be lost with it."""
    release = _release(run, name)
    return [path for path in run.trees.strays(name) if not loose.is_passed_on(release, path)]


def is_linked_to(run: Run, name: str) -> bool:
    """Whether another release uses a folder that could not be moved out of this one."""
    homes = (home for other in run.site.names() if other != name for home in _release(run, other).folders.values())
    return any(run.site.release_of(home) == name for home in homes)


def _release(run: Run, name: str) -> Release:
    return Release(run.site, run.trees, name)


def _live(run: Run) -> Release | None:
    return _release(run, run.previous) if run.previous else None


def _is_in_git(live: Release | None, incoming: Entries, path: str) -> bool:
    """Whether git has a file of the live release too, so that it is no loss."""
    known = [source[path].digest for source in (live.source if live else {}, incoming) if path in source]
    found = live.look(path) if live and known else None
    return bool(found and not found.is_dir and found.digest in known)


def _learn_places(run: Run, release: Release) -> None:
    told = php.places(run.context.app(release.name))
    disks, caches = (places.inside(run.site, release.top, paths) for paths in (told.disks, told.caches))
    release.places.update(
        disks=disks, empty=places.kept_empty(release), caches=sorted({*caches, *run.config.build.assets} - {""})
    )
    release.page.save()


def _carry(run: Run, live: Release | None, target: Release) -> None:
    if live and not live.places:  # From now on, what is written there is collected.
        live.places.update(target.places)
        live.page.save()
    carrying = Carrying(live, target, run.context.note)
    carrying.run(edit_guard.hooks_until(run, live) if live else 0)
    # A hook may be what makes a link, and would fail on ours. `settle` repeats those that no hook has made.
    carrying.repeat_links(only_known=edit_guard.has_late_hooks(run))
    _deliver(run, target, live)


def _collect(run: Run, old: Release, live: Release) -> None:
    where = Places(old, live)
    if old.places and where.roots:
        # Any later, a missing file is more likely somebody's tidying of old releases than the app's wish.
        is_recent = old.name in run.were_live or (bool(run.lock.interrupted) and old.name == _left_last(run))
        loose.collect(old, live, where.search(old, edit_guard.hooks_until(run, old)).data, is_recent)


def _left_last(run: Run) -> str | None:
    return next((name for _, name in reversed(run.history.switches) if name != run.site.current()), None)


def _deliver(run: Run, release: Release, previous: Release | None) -> None:
    def was_committed(path: str, digest: str) -> bool:
        sources = map(run.trees.source, reversed(run.site.names()))
        return any(path in source and source[path].digest == digest for source in sources)

    left = Shipping(run.site).deliver(release, previous, was_committed)
    before = (previous or release).source if left else {}
    changed = [path for path in left if path not in before or before[path].digest != release.shipped[path][2]]
    news = [path for path in changed if not path.endswith("/.gitignore")]
    if news:
        run.context.note(
            f"Not updated, because the server has its own version or we may not write there: {some(news)}. "
            "Delete a file there to get the committed one with the next deploy."
        )
