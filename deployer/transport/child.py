"""A local program that carries a link: out of reach of Ctrl-C, and ended when we end, even by SIGKILL."""

import os
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress

# stdin is a pipe that closes when we go, and stdout is the link. The watcher's group keeps $$ from being reused.
_WATCHED = 'exec 3<&0 <&1; (read -r _ <&3; kill $$) </dev/null >/dev/null 2>&1 & exec "$@" 3<&-'


class Child:
    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.socket, theirs = socket.socketpair()
        self.sendall, self.settimeout = self.socket.sendall, self.socket.settimeout
        # Not a pipe, which a ControlPersist master could hold open.
        self._errors = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (lives as long as this object)
        with theirs:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "sh", *argv],
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=self._errors,
                env=env,
                start_new_session=True,
            )

    def recv(self, size: int, flags: int = 0) -> bytes:
        try:
            return self.socket.recv(size, flags)
        except ConnectionResetError:  # It ended without reading all of its input.
            return b""

    def complaints(self) -> str:
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace").replace("\r", "").strip()

    def exit_status(self) -> int | None:
        try:
            return self.process.wait(1)
        except subprocess.TimeoutExpired:
            return None

    def close(self) -> None:
        with suppress(OSError):  # It is already down.
            self.socket.shutdown(socket.SHUT_RDWR)
        assert self.process.stdin
        self.process.stdin.close()
        threading.Thread(target=self.process.wait, daemon=True).start()
