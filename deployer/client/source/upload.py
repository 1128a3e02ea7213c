"""The client's half of an upload. `protocol.files.headers` describes the conversation."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from deployer.client.source.files import Source
from deployer.protocol.failure import Failure
from deployer.protocol.files import headers, sketch
from deployer.protocol.files.stream import RECORD, Reader, Writer
from deployer.protocol.wire import Pipe


def serve(source: Source, pipe: Pipe, progress: Callable[[int, int], None]) -> None:
    """Send one host what it lacks. `progress` gets the bytes of content sent so far, and their total."""
    offer, summary = headers.expect(pipe, headers.Offer)
    index = source.index()
    differing = _differing(source, pipe, offer.holds, summary)
    drop = [key for key in differing if key not in index.paths]
    add = sorted(index.paths[key] for key in differing if key in index.paths)
    total = 0 if offer.preview else sum(source.entries[path].size for path in add)
    pipe.send(headers.Changes(drop=len(drop), add=len(add), bytes=total, checksum=sketch.checksum(index.paths)))

    writer, sent = Writer(pipe), 0
    writer.write(sketch.pack(drop))
    contents = source.contents([path for path in add if not source.entries[path].is_dir])
    progress(sent, total)
    try:
        for path in add:
            entry, name = source.entries[path], os.fsencode(path)
            digest = b"" if entry.is_dir else bytes.fromhex(entry.digest)
            writer.write(RECORD.pack(entry.mode, entry.size, len(name), digest) + name)
            if not entry.is_dir and not offer.preview:
                for chunk in next(contents):
                    writer.write(chunk)
                    sent += len(chunk)
                    progress(sent, total)
    except Failure as failure:
        with suppress(Failure):  # The host may be gone too, and ours is the failure to report.
            pipe.send(headers.GaveUp(message=failure.message, fix=failure.fix))
        raise
    writer.flush()


def _differing(source: Source, pipe: Pipe, held: int, summary: bytes) -> set[int]:
    """The keys of the entries that only the source, or only the host, has."""
    index = source.index()
    if not held:
        return set(index.paths)
    keys = sketch.difference(index.summary, sketch.unpack(summary))
    if keys is None:
        pipe.send(headers.ListKeys())
        keys = index.paths.keys() ^ sketch.unpack(Reader(pipe).read(held * sketch.KEY_BYTES))
    return keys
