"""One release's code, in PHP processes that may die of it."""

from __future__ import annotations

import re
from typing import Iterable, Mapping, Sequence, Tuple

from ..app import App
from ..php.rehearsal import questions as php
from ..php.rehearsal.questions import Fault

# A class, and the methods of which it needs one.
Wanted = Tuple[str, Sequence[str]]
WORKER = ("artisan", "queue:work")
# Two files that no request loads together may well declare one name.
_CLASH = re.compile(r"Cannot redeclare (?!\S+::)|name is already in use$")


class Runner:
    def __init__(self, program: str, directory: str) -> None:
        self._program, self.directory = program, directory
        self._apps: dict[tuple[str, ...], App] = {}
        self._is_closed = False

    def started(self, *command: str) -> App:
        """It boots when told to or asked, and again after it has died."""
        app = self._apps.get(command)
        if not app or (app.has_ended and (app.has_died or not command)):
            app = self._apps[command] = App(self._program, self.directory, command=command, is_early=True)
        if self._is_closed:  # Work in the background may not know yet.
            app.close()
        return app

    @property
    def loader(self) -> App:
        return self.started()

    @property
    def worker(self) -> App:
        return self.started(*WORKER)

    @property
    def app(self) -> App:
        """The worker's process serves, which saves a boot."""
        return self.worker if self.worker.boots else self.started("artisan")

    def load(self, wanted: Mapping[str, Wanted]) -> dict[str, Fault]:
        """A fatal error ends the process, so the classes after it are loaded in another."""
        keys, faults = list(wanted), {}
        while keys:
            loaded = php.load(self.loader, [wanted[key] for key in keys])
            faults.update({keys[int(at)]: fault for at, fault in loaded.faults.items()})
            if loaded.stopped_at is None:
                break
            self.loader.close()
            at, last = loaded.stopped_at, faults.get(keys[loaded.stopped_at])
            if at and last and _CLASH.search(last.message):
                del faults[keys[at]]
                at -= 1
            keys = keys[at + 1 :]
        return faults

    def load_classes(self, names: Iterable[str]) -> dict[str, Fault]:
        return self.load({name: (name, ()) for name in names})

    def close(self) -> None:
        self._is_closed = True
        for app in list(self._apps.values()):
            app.close()
