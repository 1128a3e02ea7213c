"""The agent's half of an upload. `protocol.files.headers` describes the conversation."""

from __future__ import annotations

import os
import stat
from typing import Callable, Iterator, NamedTuple, Sequence

from ....protocol.failure import Failure
from ....protocol.files import headers, sketch
from ....protocol.files.entries import Entries, Entry
from ....protocol.files.stream import RECORD, Reader, Writer
from ....protocol.wire import Pipe
from . import disk
from .mirror import Mirror, drop_vendor


class Transfer(NamedTuple):
    """How the source differs from the base release's. Directories are not counted. Only a preview names the paths."""

    files: int
    bytes: int
    removed: int
    changed_paths: tuple[str, ...] = ()
    removed_paths: tuple[str, ...] = ()


class _Answer:
    """The client's answer to an offer of `held`."""

    def __init__(self, pipe: Pipe, held: Entries, preview: bool, meanwhile: Sequence[Callable[[], None]] = ()) -> None:
        keys = sketch.keyed(held)
        summary = sketch.pack(sketch.summarize(keys)) if keys else b""
        pipe.send(headers.Offer(holds=len(keys), preview=preview), summary)
        for work in meanwhile:
            work()
        header, _ = headers.receive(pipe)
        if isinstance(header, headers.ListKeys):
            writer = Writer(pipe)
            writer.write(sketch.pack(keys))
            writer.flush()
            header, _ = headers.receive(pipe)
        assert isinstance(header, headers.Changes), header
        self.changes = header
        self.reader = Reader(pipe)
        dropped = sketch.unpack(self.reader.read(self.changes.drop * sketch.KEY_BYTES))
        self.stale = {keys.pop(key) for key in dropped}
        self.kept_sum = sum(keys)

    def records(self) -> Iterator[tuple[str, Entry]]:
        for _ in range(self.changes.add):
            mode, size, length, digest = RECORD.unpack(self.reader.read(RECORD.size))
            path = os.fsdecode(self.reader.read(length))
            yield path, Entry(mode) if stat.S_ISDIR(mode) else Entry(mode, size, digest.hex())


def preview(pipe: Pipe, files: Entries) -> tuple[Transfer, Entries]:
    """With the list of the client's source."""
    answer = _Answer(pipe, files, preview=True)
    added = dict(answer.records())
    kept = {path: entry for path, entry in files.items() if path not in answer.stale}
    return _compare(files, answer.stale, added), {**kept, **added}


def apply(pipe: Pipe, tree: Mirror, meanwhile: Callable[[], None]) -> Transfer:
    """Turn a private tree into the client's source, by way of the base release's."""
    root, manifest, files = tree.root, tree.manifest, tree.manifest.files
    before = {path: files.pop(path) for path in tree.restore_source()}
    # Composer's vendor/ is no part of the offer, so it is checked while the answer is on its way.
    answer = _Answer(pipe, files, preview=False, meanwhile=[meanwhile, tree.restore_vendor])
    before.update((path, files.pop(path)) for path in answer.stale)
    for path in answer.stale:
        if not before[path].is_dir:
            os.unlink(f"{root}/{path}")
    tree.make_room(answer.changes.bytes, answer.changes.add)

    added: Entries = {}
    for path, entry in answer.records():
        _check_place(path, files)
        if path == "vendor":
            drop_vendor(root, manifest)
        target = f"{root}/{path}"
        if entry.is_dir:
            disk.ensure_directory(target, entry.mode)
            files[path] = added[path] = entry
            continue
        if path in before:
            disk.remove(target)
        files[path] = added[path] = disk.create(target, entry.mode, entry.size, answer.reader.chunks(entry.size))
        if not entry.same(files[path]):
            raise Failure(f"{path} changed while it was being uploaded.", "Let the build finish, then deploy again.")
    # What lay below a directory that has gone, or has become a link, goes with it.
    for path in before.keys() - files.keys():
        if _has_parent(path, files):
            disk.remove(f"{root}/{path}")

    if sketch.checksum([answer.kept_sum, *sketch.keyed(added)]) != answer.changes.checksum:
        raise Failure("The uploaded release does not match the source.", "Deploy again.")
    return _compare(before, set(before), added)._replace(changed_paths=(), removed_paths=())


def _has_parent(path: str, files: Entries) -> bool:
    parent, slash, _ = path.rpartition("/")
    return not slash or (parent in files and files[parent].is_dir)


def _check_place(path: str, files: Entries) -> None:
    """Each new entry goes straight into a directory that we made, so no path or symlink can lead outside."""
    if path in files or path.rpartition("/")[2] in ("", ".", "..") or not _has_parent(path, files):
        raise Failure(f"The source has a path that cannot be part of a release: {path!r}.", "Remove or exclude it.")


def _compare(before: Entries, stale: set[str], added: Entries) -> Transfer:
    sent = {path: entry for path, entry in added.items() if not entry.is_dir}
    changed = sorted(path for path, entry in sent.items() if not entry.same(before.get(path)))
    removed = sorted(path for path in stale if not before[path].is_dir and path not in sent)
    size = sum(sent[path].size for path in changed)
    return Transfer(len(changed), size, len(removed), tuple(changed), tuple(removed))
