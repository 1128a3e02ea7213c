"""The files that a release does not own alone: what the app wrote, edits on the server, and its files in storage/."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import Collection, Sequence

from ..context import Context
from ..failure import Failure
from ..release import edits, ledger, loose, places
from ..release.carrying import Carrying
from ..release.ledger import Release
from ..release.places import Places
from ..release.shipped import Shipping
from ..run import Run
from ..site import open_up, shared
from ..site.history import GOOD, History
from ..tree import composer
from ..tree.entries import Entries, some
from ..tree.store import Trees

_STARTED = time.time()
_BEFORE_THE_SWITCH = ("before migrate", "after migrate", "before switch")
_BEFORE_THE_SEAL = ("check", "upload", "build")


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


def require_no_edits(run: Run) -> None:
    live = _live(run)
    if not live:
        return
    lost = _edits_lost(live, run.history, _release(run, run.record.id).source)
    if lost and not run.options.discard_edits:
        raise _refusal(live, lost)
    if lost:
        live.keep_copies(lost)
        Shipping(run.site).claim(live, [path for path in lost if places.is_under(path, live.folders)])
        run.context.note(f"Discarded the changes on the server to {some(lost)}. Copies are in {live.kept}.")


def foretell(context: Context, history: History, discards_edits: bool) -> None:
    """For `plan`: raise what a deploy would."""
    site, name = context.site, context.site.current()
    if not name:
        return
    trees = Trees(site.releases, site.state)
    live, incoming = Release(site, trees, name), trees.previewed(context.link)
    lost = _edits_lost(live, history, incoming)
    if lost and not discards_edits:
        raise _refusal(live, lost)
    if lost:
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


def catch_up(run: Run) -> None:
    """Give the live release what old requests and jobs have written into the others. Safe at any time."""
    name = run.site.current()
    if not name:
        return
    with run.tolerating("bring over the files that the app wrote during the switch"):
        live = _release(run, name)
        # One that never served has nothing of the app's.
        served = [record.id for record in run.history.records if record.status in GOOD]
        served += [release for _, release in run.history.switches]
        for other in sorted({*served} & {*run.site.names()} - {name}):
            _collect(run, _release(run, other), live)


def settle(run: Run) -> None:
    """At the end of every run: leave the live release, whichever that is, with the files that belong to it."""
    catch_up(run)
    name = run.site.current()
    if not name:
        return
    live = _release(run, name)
    with run.tolerating(f"put release {name}'s files into the shared directories"):
        shipping, ids = Shipping(run.site), [record.id for record in run.history.records]
        if name != run.release or run.is_rollback:
            _deliver(run, live, None)
        stuck = shipping.withdraw(live, ids[ids.index(name) + 1 :] if name in ids else [])
        if stuck:
            run.context.note(f"The deploy account may not remove {some(stuck)}, which release {name} does not have.")
    for left in sorted(run.were_live - {name}):
        with run.tolerating(f"look for edits in release {left}"):
            keep_edits(run, left)


def keep_edits(run: Run, name: str) -> None:
    """Copy the edits of a release that is no longer live to where they outlast it."""
    release, live = _release(run, name), run.site.current()
    edited = edits.edits(release, _went_live(run.history, release))
    fresh = release.keep_copies(edits.lost_to(edited, _release(run, live).source if live else {})) if edited else []
    if fresh:
        run.context.note(
            f"Release {name} had edits that the live one lacks: {some(fresh)}. Copies are in {release.kept}."
        )


def finish(run: Run) -> None:
    """After the last hook."""
    with run.tolerating("record what the build and the hooks wrote"):
        if run.has_switched:
            live = _release(run, run.context.live())
            if run.config.hooks or composer.own_scripts(live.top):
                _accept_our_changes(run, live)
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


def _went_live(history: History, release: Release) -> float:
    moments = [moment for moment, name in history.switches if name == release.name]
    return min(moments, default=release.sealed_at)


def _is_in_git(live: Release | None, incoming: Entries, path: str) -> bool:
    """Whether git has a file of the live release too, so that it is no loss."""
    known = [source[path].digest for source in (live.source if live else {}, incoming) if path in source]
    found = live.look(path) if live and known else None
    return bool(found and not found.is_dir and found.digest in known)


def _edits_lost(live: Release, history: History, incoming: Entries) -> list[str]:
    edited, shipping = edits.edits(live, _went_live(history, live), live.folders), Shipping(live.site)
    # In a shared folder, a run that was killed may have left its own version.
    ours = [path for path in edited if places.is_under(path, live.folders) and edited[path]]
    ours = [path for path in ours if edited[path] == shipping.placed(path).digest]
    return [path for path in edits.lost_to(edited, incoming) if path not in ours]


def _refusal(live: Release, lost: Sequence[str]) -> Failure:
    named = [path if os.path.lexists(live.at(path)) else f"{path} (deleted)" for path in lost]
    return Failure(
        f"Committed files were changed on the server, and this would undo that: {some(named, 10)}.",
        f"Commit them as they are in {live.site.link}, or add their folder to `shared` if the app writes there. "
        "Or deploy with --discard-edits, which keeps a copy.",
        "\n".join(named[:200]) if len(named) > 10 else "",
    )


def _learn_places(run: Run, release: Release) -> None:
    told = run.context.app(release.name).ask("php/files:places")
    disks, caches = (places.inside(run.site, release.top, told[kind]) for kind in ("disks", "caches"))
    release.places.update(
        disks=disks, empty=places.kept_empty(release), caches=sorted({*caches, *run.config.build.assets} - {""})
    )
    release.page.save()


def _carry(run: Run, live: Release | None, target: Release) -> None:
    if live and not live.places:  # From now on, what is written there is collected.
        live.places.update(target.places)
        live.page.save()
    Carrying(live, target, run.context.note).run(_hooks_until(run, live) if live else 0)
    _deliver(run, target, live)


def _collect(run: Run, old: Release, live: Release) -> None:
    where = Places(old, live)
    if old.places and where.roots:
        # Any later, a missing file is more likely somebody's tidying of old releases than the app's wish.
        is_recent = old.name in run.were_live or (bool(run.lock.interrupted) and old.name == _left_last(run))
        loose.collect(old, live, where.search(old, _hooks_until(run, old)).data, is_recent)


def _left_last(run: Run) -> str | None:
    return next((name for _, name in reversed(run.history.switches) if name != run.site.current()), None)


def _deliver(run: Run, release: Release, previous: Release | None) -> None:
    def was_committed(path: str, digest: str) -> bool:
        sources = map(run.trees.source, reversed(run.site.names()))
        return any(path in source and source[path].digest == digest for source in sources)

    left = Shipping(run.site).deliver(release, previous, was_committed)
    before = previous.source if previous else release.source
    news = [path for path in left if path not in before or before[path].digest != release.shipped[path][2]]
    news = [path for path in news if not path.endswith("/.gitignore")]
    if news:
        run.context.note(
            f"Not updated, because the server has its own version or we may not write there: {some(news)}. "
            "Delete a file there to get the committed one with the next deploy."
        )


def _moments(run: Run) -> set[str]:
    """When hooks run on this host after a release was sealed."""
    hooks = [hook for hook in run.config.hooks if not hook.local and set(hook.roles) & set(run.context.host.roles)]
    late = [hook for hook in hooks if not hook.on and (hook.before or hook.after) not in _BEFORE_THE_SEAL]
    return {f"before {hook.before}" if hook.before else f"after {hook.after}" for hook in late}


def _hooks_until(run: Run, release: Release) -> float:
    return _went_live(run.history, release) if _moments(run) & set(_BEFORE_THE_SWITCH) else 0


def _accept_our_changes(run: Run, live: Release) -> None:
    """By content, since a chmod or a restore from a backup changes the times that would tell."""
    went_live, changed = _went_live(run.history, live), edits.changes(live)
    doubtful = []
    if _moments(run) - (set() if run.is_returning else {"before migrate", "before switch"}):
        # While a hook ran in the live release, so did the app.
        doubtful = [path for path, change in changed.items() if change.at >= max(went_live, _STARTED)]
        live.keep_copies(doubtful)
    live.built.update((path, each.digest) for path, each in changed.items() if each.at < went_live or path in doubtful)
    live.page.save()
