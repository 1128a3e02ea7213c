"""Giving the release that is about to go live what the app wrote into the live one."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Callable, Sequence

from ...protocol.failure import Failure
from ...protocol.files.entries import DIRECTORY, parents, some, walk
from ..site import moving, shared
from . import loose
from .ledger import Release
from .places import Found, Places, code_in, code_in_shared, is_php, is_under
from .shipped import Shipping
from .tree import disk

_SEARCH_SECONDS = 0.1


class Carrying:
    """A folder that is the app's own moves to shared/, once, and is linked from then on. The rest goes file by file."""

    def __init__(self, live: Release | None, target: Release, note: Callable[[str], None]) -> None:
        self._live, self._target, self._note = live or target, target, note
        self._site, self._shipping, self._places = target.site, Shipping(target.site), Places(self._live, target)

    def run(self, hooks_until: float = 0) -> None:
        live, target, places = self._live, self._target, self._places
        if not (places.roots or live.folders or target.folders):
            return
        with_code = code_in(target.source)
        waiting = {root for root in places.narrow - with_code if os.path.isdir(f"{self._site.shared}/{root}")}
        if live is target:  # A first deploy, onto files that somebody has copied here.
            for folder in self._to_link(waiting):
                self._link_folder(folder, f"{self._site.shared}/{folder}")
            return
        for folder in with_code & live.folders.keys() - target.folders.keys():
            self._take_back(folder)
        linked = [folder for folder in live.folders if os.path.islink(live.at(folder))]
        written = code_in_shared(live, self._to_link(set(linked)), _SEARCH_SECONDS)
        self._leave_behind([path for path in written if path not in target.source])
        found = places.search(live, hooks_until)
        folders = self._to_link({*linked, *target.folders, *waiting, *places.folders_to_share(live, found)})
        for folder in folders:
            self._link_folder(folder, self._share(folder, found))
        loose.hand_over(live, target, [path for path in found.data if not is_under(path, folders)])

    def repeat_links(self, only_known: bool = False) -> list[str]:
        """Somebody may have linked one of the app's places to another disk, in the live release alone.

        What lies there is theirs, so it is never searched or moved as `folders` are. Returns the links that were made.
        """
        live, target = self._live, self._target
        ways = {path for root in self._places.narrow for path in (root, *parents(root))}
        links = {path for path in (live.links if only_known else ways) if os.path.islink(live.at(path))}
        links = {path for path in links if live.source.get(path, DIRECTORY).is_dir}  # A committed one is left to git.
        if links:
            links -= {*live.folders, *target.folders, *code_in(target.source)}
        homes = {folder: os.path.realpath(live.at(folder)) for folder in self._to_link(links)}
        outward = [folder for folder, home in homes.items() if os.path.isdir(home) and not self._site.release_of(home)]
        for folder in outward:
            target.links[folder] = homes[folder]
            target.page.save()
            self._link(folder, homes[folder])
            if folder not in live.links:
                self._note(f"{folder} was a link to {homes[folder]} in release {live.name}, and is one from now on.")
        return outward

    def link_configured(self, paths: Sequence[str]) -> None:
        """For a release that is older than an entry of the `shared` setting."""
        for path in self._to_link(set(paths)):
            home = os.path.realpath(self._live.at(path))
            if os.path.exists(home) and self._site.release_of(home) is None:
                if os.path.isfile(home):
                    self._target.keep_copies([] if path in self._target.source else [path])
                self._link(path, home)

    def _to_link(self, folders: set[str]) -> list[str]:
        """The topmost, but for those behind another link: one of the `shared` setting's, or a committed one."""
        target, topmost = self._target, sorted(each for each in folders if not is_under(each, folders - {each}))
        return [
            each for each in topmost if each in target.folders or os.path.realpath(target.at(each)) == target.at(each)
        ]

    def _share(self, folder: str, found: Found) -> str:
        """Move a folder out of the live release. Returns where it really is."""
        live, site = self._live, self._site
        place, home = os.path.realpath(live.at(folder)), f"{site.shared}/{folder}"
        if not os.path.isdir(place):
            os.makedirs(home, exist_ok=True)
            return home
        if site.release_of(place) is None:
            return place
        own = [path for path in found.own if is_under(path, [folder])]
        is_spare = {live.at(path) for path in own}.__contains__
        shared.require_mergeable(folder, place, home, is_spare)
        live.keep_copies([path for path in own if path not in live.source])  # Should one be the app's after all.
        self._shipping.claim(live, own)
        self._leave_behind([path for path in found.code if is_under(path, [folder])])
        live.folders[folder] = home  # First, so that a killed run leaves no link that the next would overlook.
        live.page.save()
        try:
            moving.move_out(place, home, is_spare, may_copy=False)
        except moving.CannotMove as refusal:
            if os.path.exists(home):
                raise
            live.folders[folder] = place
            live.page.save()
            self._note(
                f"{folder} cannot be moved to {site.shared} ({refusal.why}), so it is linked where it is. Keep release "
                f"{site.release_of(place)}. A deploy moves it once the deploy account may write to {place}."
            )
            return place
        self._note(f"The app writes to {folder}, which has moved to {home} and is linked into each release.")
        return home

    def _leave_behind(self, code: Sequence[str]) -> None:
        """Make files in a shared folder the live release's own, so that they go when it does, and return with it."""
        live = self._live
        readable = [path for path in code if os.access(live.at(path), os.R_OK)]
        if readable:
            live.keep_copies(readable)
            self._shipping.claim(live, readable)
            self._note(
                f"PHP that appears on the server is not carried to another release: {some(readable)}. Copies are in "
                f"{live.kept}. If the app needs it, commit it, or add its folder to `shared` and copy it back."
            )

    def _link_folder(self, folder: str, home: str) -> None:
        self._target.folders[folder] = home
        self._target.page.save()
        self._link(folder, home)

    def _link(self, folder: str, home: str) -> None:
        target, place = self._target, self._target.at(folder)
        if target.holds(folder) and place != home:
            self._give_up(folder, home)
        if place == home or (os.path.islink(place) and os.readlink(place) == home):
            return
        aside = moving.beside(place)
        if os.path.lexists(place):
            os.rename(place, aside)
        shared.link(target.top, folder, home)
        with suppress(OSError):
            disk.remove(aside)

    def _give_up(self, folder: str, home: str) -> None:
        """Save all that counts in the target's own directory, before that gives way to a link."""
        target, own, unsaved = self._target, [], []

        def visit(path: str, item: os.DirEntry[str]) -> bool:
            file, place = target.at(path), home + path[len(folder) :]
            if item.is_dir(follow_symlinks=False):
                return True
            if not item.is_symlink() and (is_php(path) or self._places.came_with(target, path)):
                own.append(path)
            elif loose.is_passed_on(target, path) or moving.is_same(file, place):
                pass
            elif os.path.lexists(place):
                unsaved.append(path)
            elif item.is_file() or item.is_symlink():
                moving.make_like(os.path.dirname(place), os.path.dirname(file))
                moving.twin(file, place)
            return False

        walk(target.top, visit, folder)
        self._shipping.take(target, own)
        if target.keep_copies(unsaved):
            self._note(f"Release {target.name} had other versions of {some(unsaved)}. Copies are in {target.kept}.")
        passed = target.passed_on.part("files")
        for path in [path for path in passed if is_under(path, [folder])]:
            del passed[path]

    def _take_back(self, folder: str) -> None:
        """A folder that the source now has code in cannot stay shared: each release needs its own."""
        link, home = self._live.at(folder), self._live.folders[folder]
        if os.path.islink(link):
            try:
                moving.exchange(link, home)
            except OSError as error:
                raise Failure(
                    f"{folder} is shared because the app wrote there, and the source now has PHP files in it.",
                    f"Replace the link {link} with the directory {home}, then deploy again.",
                ) from error
            os.unlink(home)
        del self._live.folders[folder]
        self._live.page.save()
