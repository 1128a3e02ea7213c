"""The full log of a run, on the client's disk."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from deployer.config.locate import state_directory
from deployer.output.terminal import inert

LOGS_KEPT = 100


class LogFile:
    """A full disk or a read-only home directory costs the log, not the deploy."""

    def __init__(self, action: str) -> None:
        self.path: Path | None = None
        self._file: TextIO | None = None
        with suppress(OSError):
            directory = state_directory()
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = directory / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{action}.log"
            self._file, self.path = path.open("a", buffering=1, encoding="utf-8"), path
            for old in sorted(directory.glob("*.log"))[:-LOGS_KEPT]:
                old.unlink()

    def write(self, host: str, text: str) -> None:
        now = time.time()
        stamp = f"{time.strftime('%H:%M:%S', time.localtime(now))}.{int(now % 1 * 1000):03}"
        if self._file:
            with suppress(OSError):
                self._file.writelines(f"{stamp} {host or 'local'} | {line}\n" for line in inert(text).splitlines())

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()
