"""Removing old releases, but never one that is in use or that holds the only copy of something."""

from __future__ import annotations

import os
from typing import Sequence

from ..processes import kinds, privileges, procfs
from ..run import Run
from ..site import history
from ..site.paths import Site
from ..web.beacon import STAND_IN_PREFIX
from ..web.octane.binaries import INSTALLED
from . import edit_guard, files


def prune(run: Run) -> None:
    files.settle(run)
    _name_one_offs(run)
    _prune(run)
    files.finish(run)


def _name_one_offs(run: Run) -> None:
    behind: dict[tuple[str, str | None], list[str]] = {}
    with run.tolerating("look for processes on old releases"):
        for each in run.context.census.look().one_offs if run.has_switched else ():
            if each.release != run.site.current():
                behind.setdefault((each.kind.command, each.release), []).append(str(each.process.pid))
    for (command, release), pids in behind.items():
        which = f"release {release}" if release else "an earlier release"
        run.context.note(
            f"`{command}` (pid {', '.join(pids)}) still runs {which}, which is kept until it ends. "
            "It was left alone, since no process manager keeps it alive."
        )


def _prune(run: Run) -> None:
    """The deleting itself is left until the user has their answer."""
    with run.tolerating("remove old releases"):
        names, live = run.site.names(), run.site.current()
        unwanted = history.surplus(run.history.records, names, run.config.keep, live)
        if run.problems or run.is_rollback or run.is_rehearsal:
            # Whoever investigates, or goes forward again, needs the rest.
            good = [record.id for record in run.history.records if record.status in history.GOOD]
            _remove(run, [name for name in unwanted if name not in good])
            return
        with run.step("prune") as step:
            removed = _remove(run, unwanted)
            step.summary = f"removed {', '.join(removed)}" if removed else "nothing to remove"
            if run.previous and run.previous not in unwanted and not files.is_linked_to(run, run.previous):
                _holds_data(run, run.previous)


def _remove(run: Run, unwanted: Sequence[str]) -> list[str]:
    # A request that began just before the switch may still be running in a release that was live in this run.
    unwanted = [name for name in unwanted if name not in run.were_live]
    if run.release in unwanted:
        run.context.close_app(run.record.id)
    used = releases_in_use(run.site, run.history.switches) if unwanted else {}
    removed = []
    for name in unwanted:
        never_live = all(name != release for _, release in run.history.switches) and name == run.release
        if name in used:
            run.context.note(f"Release {name} is kept: pid {used[name]} still uses it.")
        elif never_live or not (files.is_linked_to(run, name) or _holds_data(run, name)):
            with run.tolerating(f"remove release {name}"):
                if not never_live:
                    edit_guard.keep_edits(run, name)
                run.trees.retire(name)
                removed.append(name)
    return removed


def _holds_data(run: Run, release: str) -> bool:
    ours = (*(f"{directory}/" for directory in run.config.build.assets), f"public/{STAND_IN_PREFIX}", "BAD_RELEASE")
    strays = [path for path in files.only_copies(run, release) if not (path.startswith(ours) or path in INSTALLED)]
    if strays:
        run.context.note(
            f"The app wrote {', '.join(strays[:3])}{' and more' if len(strays) > 3 else ''} into release {release}, "
            f"which is therefore never pruned. Move that into {run.site.shared}, and add its path to `shared`."
        )
    return bool(strays)


def releases_in_use(site: Site, switches: Sequence[tuple[float, str]]) -> dict[str | None, int]:
    """A pid for each release that any process has open, or may have."""
    used: dict[str | None, int] = {}
    for process in procfs.scan().values():
        if process.parent == os.getpid():
            continue
        is_artisan = any(os.path.basename(word) == "artisan" for word in process.argv)
        is_elsewhere = any(
            word.endswith("/artisan") and word[0] == "/" and not site.route(word) for word in process.argv
        )
        targets = privileges.links(process) if is_artisan and not is_elsewhere else procfs.links(process.pid)
        # Only PHP keeps its script open.
        invocation = kinds.parse_process(process.argv)
        entered = invocation and site.route(invocation.script) == "current" and not (invocation.is_php and targets)
        if entered or (targets is None and is_artisan and not is_elsewhere):
            # It has what was live when it, or the parent that it follows, started.
            used.update(
                dict.fromkeys([name for moment, name in switches if moment <= process.started][-1:], process.pid)
            )
        for path in [*(targets or []), *(word for word in process.argv if word.startswith(site.releases))]:
            used[site.release_of(path)] = process.pid
    return used
