"""Bringing a dump of the database to this machine."""

import hashlib
import os
import tempfile
import time
from pathlib import Path

from deployer.client import download
from deployer.client.hosts import Hosts
from deployer.client.queues.words import size
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.dump import DumpDatabase, Dumped
from deployer.protocol.events import StepBegan, Waiting
from deployer.protocol.failure import Failure

_LINE_SECONDS = 10


def default_file(project: Project) -> Path:
    """Where neither git nor a deploy picks it up."""
    directory = project.root / "storage/db-dumps"
    directory.parent.mkdir(exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)
    (directory / ".gitignore").write_text("*\n")
    return directory / f"{project.stage or 'production'}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.sql.gz"


def fetch(project: Project, progress: Progress, connection: str, path: Path) -> Dumped:
    """From the first host. `path` appears, or is replaced, only once the dump is whole."""
    descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file, Hosts(project.on_first_host, progress) as hosts:
            [host] = hosts.each
            call, digest, said = host.start(DumpDatabase(connection)), hashlib.sha256(), time.monotonic()
            progress.event(host.name, StepBegan("dump"))
            for piece in download.pieces(host, call):
                file.write(piece)
                digest.update(piece)
                text = f"dump: {size(file.tell())} so far"
                progress.event(host.name, StepBegan(text))
                if time.monotonic() - said > _LINE_SECONDS:
                    said = time.monotonic()
                    progress.event(host.name, Waiting(text))
            dumped = call.result()
            if dumped.sha256 != digest.hexdigest():
                raise Failure(f"The dump from {host.name} did not arrive whole.", "Check the network, and try again.")
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    return dumped
