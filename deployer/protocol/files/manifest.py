"""The record of one tree: a line of JSON, then `mode size digest inode ctime path` and a NUL for each entry."""

from __future__ import annotations

import itertools
import json
import os
from contextlib import contextmanager, suppress
from typing import IO, Any, Iterator

from .entries import Entries, Entry

VERSION = 1


class Manifest:
    """`files` is the source. `vendor` is what Composer made of it, from the inputs in `build`."""

    def __init__(self) -> None:
        self.files: Entries = {}
        self.vendor: Entries = {}
        self.build: dict[str, Any] = {}
        self.copy_of = ""

    def forget_vendor(self) -> None:
        self.vendor, self.build = {}, {}

    def save(self, path: str) -> None:
        header = {
            "version": VERSION,
            "files": len(self.files),
            "vendor": len(self.vendor),
            "build": self.build,
            "copy_of": self.copy_of,
        }
        with replacing(path) as file:
            # A file changed in this very tick of the file system's clock could change again and keep its ctime.
            now = os.fstat(file.fileno()).st_ctime_ns
            file.write(json.dumps(header).encode() + b"\n")
            entries = itertools.chain(self.files.items(), self.vendor.items())
            while batch := [
                f"{mode:o} {size} {digest} {inode} {ctime if ctime < now else 0} {name}\0"
                for name, (mode, size, digest, inode, ctime) in itertools.islice(entries, 2000)
            ]:
                file.write(os.fsencode("".join(batch)))


def load(path: str, with_vendor: bool = True) -> Manifest | None:
    """None if it is missing, damaged or of another version: the tree is then not relied on."""
    manifest = Manifest()
    try:
        with open(path, "rb") as file:
            header = json.loads(file.readline())
            if header["version"] != VERSION:
                return None
            records = iter(os.fsdecode(file.read()).split("\0", -1 if with_vendor else header["files"])[:-1])
        for entries, count in (manifest.files, header["files"]), (manifest.vendor, header["vendor"] * with_vendor):
            for record in itertools.islice(records, count):
                mode, size, digest, inode, ctime, name = record.split(" ", 5)
                entries[name] = Entry(int(mode, 8), int(size), digest, int(inode), int(ctime))
            if len(entries) != count:
                return None
        manifest.build, manifest.copy_of = header["build"], header["copy_of"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return manifest


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)
