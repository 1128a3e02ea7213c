"""The agent's side of the gate in php/prologue.php, by which a release's requests, jobs and scheduler wait."""

from __future__ import annotations

import fcntl
import json
import os
import re
import time
from contextlib import suppress
from typing import Iterable

from ...protocol.cuts import read_text
from ..site.paths import CONFIG_CACHE
from ..web import beacon
from . import caches

_ORDERS = "gate.json"
_RESTART_SECONDS = 600


class Gate:
    def __init__(self, release: str) -> None:
        self._release, self._config = release, f"{release}/{CONFIG_CACHE}"
        self._cache = os.path.dirname(self._config)
        self._orders: dict[str, object] = {}
        self._descriptors: list[int] = []

    @property
    def is_installed(self) -> bool:
        return _ORDERS in beacon.cached_config(self._release)

    @property
    def installed_at(self) -> float:
        """0 if it came with the release. What had loaded the config before then has no gate."""
        is_later = "hash_equals(''" in beacon.cached_config(self._release)
        return os.stat(self._config).st_mtime if is_later else 0

    @property
    def is_possible(self) -> bool:
        """Not without a cached config of the release's own."""
        is_own = os.path.realpath(self._config) == f"{os.path.realpath(self._release)}/{CONFIG_CACHE}"
        return is_own and os.access(self._config, os.R_OK) and os.access(self._cache, os.W_OK)

    def install(self, readers: Iterable[int]) -> None:
        """Into a config that another tool, an earlier version or a hook has cached."""
        with open(self._config, "rb") as cached:
            gated = beacon.source("").encode() + cached.read().replace(b"<?php", b"", 1)
        caches.swap(self._config, gated, self._config, {*readers, os.stat(self._config).st_uid})

    def order(self, **orders: object) -> None:
        """They last until `lift`, or until this process ends."""
        self._orders.update(orders)
        staged = f"{self._cache}/{_ORDERS}.next"
        # Earlier ones stay locked, for whoever has just opened one.
        self._descriptors.append(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644))
        fcntl.flock(self._descriptors[-1], fcntl.LOCK_EX)
        os.write(self._descriptors[-1], json.dumps(self._orders).encode())
        os.rename(staged, f"{self._cache}/{_ORDERS}")

    def lift(self) -> None:
        self._orders = {}
        while self._descriptors:
            os.close(self._descriptors.pop())
        with suppress(OSError):  # Unlocked, it orders nothing.
            os.unlink(f"{self._cache}/{_ORDERS}")

    def has_requests(self) -> bool:
        """Of those that began while it had orders."""
        return is_locked(os.path.dirname(self._cache))

    def has_work(self) -> bool:
        """A job, or the scheduler."""
        return is_locked(self._cache)


def is_locked(directory: str) -> bool:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def adds_classes(live: str, new: str, files: Iterable[str]) -> bool:
    """`files` are the new release's own. A vendor/ that was built elsewhere may have no class map of them."""
    named_as_classes = (path for path in files if re.search(r"/[A-Z]\w*\.php$", path))
    return bool(_classes_of(new) - _classes_of(live)) or not all(
        os.path.exists(f"{live}/{path}") for path in named_as_classes
    )


def _classes_of(release: str) -> set[str]:
    return set(re.findall(r"(?m)^ +'(.+?)' =>", read_text(f"{release}/vendor/composer/autoload_classmap.php", 1 << 26)))


class Gates:
    """Those of one run: of the release that is leaving, and of the one that takes its place."""

    def __init__(self) -> None:
        self.old: Gate | None = None
        self.new: Gate | None = None
        self.opened_at = 0.0  # Since when the old release's requests can be seen.
        self.let_go_at = 0.0

    def hold(self, until: float) -> None:
        if self.new:
            self.new.order(held_until=until, paused_until=until)
        self.pause_old(until)

    def pause_old(self, until: float) -> None:
        if self.old:
            self.old.order(paused_until=until)

    def let_go(self) -> None:
        """The old release cannot run on the new schema, so its workers wait on for their restart."""
        self.let_go_at = self.let_go_at or time.time()
        self.pause_old(time.time() + _RESTART_SECONDS)
        if self.new:
            self.new.lift()

    def lift(self) -> None:
        for gate in filter(None, [self.old, self.new]):
            gate.lift()
        self.old = self.new = None
