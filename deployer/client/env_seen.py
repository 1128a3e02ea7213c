"""What this user has seen of a server's `.env`, so that a push loses nothing that was set there since."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deployer.config.locate import state_directory
from deployer.protocol.failure import Failure
from deployer.protocol.stored import fits, replace_file

_VERSION = 1
_SHAPE = {"version": lambda found: found == _VERSION, "values": ({str: str}, None), "shown": [str]}


def _hash(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


class Seen:
    """For one host's site and one local file. It holds hashes of secrets, so only its owner may read it."""

    def __init__(self, host: str, site: str, file: Path) -> None:
        directory = state_directory() / "env-seen" / _hash(host, site)[:32]
        self._path = directory / f"{_hash(str(file.resolve()))[:32]}.json"
        # The hash of each value when the server and the file last agreed. None if they never have.
        self.values: dict[str, str] | None = None
        # The names that were listed as about to be removed.
        self.shown: set[str] = set()
        with suppress(OSError, ValueError):
            # A file that we do not know is likely a copy of the one that was pulled last.
            source = self._path if self._path.exists() else max(directory.glob("*.json"), key=os.path.getmtime)
            self.values = {}  # If it cannot be read, any value may have changed on the server.
            stored = json.loads(source.read_bytes())
            if fits(stored, _SHAPE):
                self.values, self.shown = stored.get("values"), set(stored["shown"])

    def changed_since(self, server: Mapping[str, str], unpushed: Collection[str]) -> set[str]:
        """The names that were added, changed or removed on the server. With no memory, we go by the server's."""
        if not server:  # A new server has nothing to lose.
            return set()
        if self.values is None:
            return set(unpushed)
        now = {name: _hash(name, value) for name, value in server.items()}
        return {name for name in {*now, *self.values} if now.get(name) != self.values.get(name)}

    def agree(self, server: Mapping[str, str], names: Collection[str] | None = None) -> None:
        """With `names`, on those alone."""
        if names is None:
            self.values, self.shown, names = {}, set(), server
        if self.values is not None:
            kept = {name: digest for name, digest in self.values.items() if name not in names}
            self.values = kept | {name: _hash(name, server[name]) for name in names if name in server}
            self._save()

    def show(self, names: Iterable[str]) -> None:
        if not self.shown.issuperset(names):
            self.shown.update(names)
            self._save()

    def _save(self) -> None:
        with suppress(OSError):  # A read-only home directory costs the memory, not the push.
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            stored = {"version": _VERSION, "values": self.values, "shown": sorted(self.shown)}
            replace_file(str(self._path), json.dumps(stored).encode(), 0o600)


class Push(NamedTuple):
    host: str
    old: dict[str, str]
    new: dict[str, str]
    seen: Seen
    unpushed: Collection[str]

    @property
    def differing(self) -> set[str]:
        return {name for name in {*self.old, *self.new} if self.old.get(name) != self.new.get(name)}

    def remember(self, is_undo: bool) -> None:
        """An undo is this user's own doing, and says nothing of the settings that it left alone."""
        self.seen.agree(self.new, self.differing if is_undo else None)


def require_nothing_lost(pushes: Sequence[Push], edited: Sequence[str] | None, remove: set[str], force: bool) -> None:
    """`edited` is given for an undo: the hosts whose file was edited after the push. Messages hold no value."""
    problems: list[tuple[str, str]] = []
    files = [push.old for push in pushes if push.old]
    if edited is None and not force and any(file != files[0] for file in files):
        message = "The hosts' .env files differ from each other, and this would make them all the same."
        fix = "See `invoke env-diff`. Push each its own with --only HOST --file-only, then deploy; or add --force."
        problems.append((message, fix))
    for push in pushes:
        if edited is not None and push.host not in edited:
            continue
        gone = push.old.keys() - push.new.keys()
        known = {*push.seen.shown, *(push.seen.values or ())} if force else set()
        unnamed = sorted(gone - remove - known)
        if unnamed:
            push.seen.show(unnamed)
            message = f"{push.host} has {', '.join(unnamed)}, which this would remove."
            problems.append((message, f"Copy what should stay into your file, or add --remove {','.join(unnamed)}."))
        theirs = push.differing if edited else push.differing & push.seen.changed_since(push.old, push.unpushed)
        overwritten = ", ".join(sorted(theirs - gone))
        if overwritten and not force:
            message = (
                f"The .env of {push.host} was edited after the last push, and --undo would change {overwritten}."
                if edited
                else f"This would replace {overwritten} on {push.host}, whose .env this machine has never pulled."
                if push.seen.values is None
                else f"{overwritten} changed on {push.host} since you last pulled or pushed, and this would undo that."
            )
            fix = (
                "Fetch the server's file with `invoke env-pull --file FILE`, and push what should stay; or add --force."
            )
            problems.append((message, fix))
    if problems:
        messages, fixes = (dict.fromkeys(texts) for texts in zip(*problems, strict=True))
        raise Failure("\n".join(messages), "\n".join(fixes))
