"""Starts `invoke` as a fork of a Python that has its modules loaded, which saves most of a command's CPU time.

From there on it is a process like any other: it runs the installed script, and has real signals, files and exit codes.
This file is also the server's program, so it imports nothing of the lab's.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import socket
import subprocess
import sys
import threading
import weakref
from functools import cache
from pathlib import Path
from typing import Any

# What a plain deploy loads. None of it may read the environment or the directory as it is imported.
PRELOADED = (
    *("invoke.main", "deployer.tasks", "deployer.config.load", "deployer.config.models", "deployer.client.logins"),
    *("deployer.client.deploy", "deployer.transport.openssh", "deployer.output.progress", "deployer.output.reports"),
)
_LARGEST_MESSAGE = 1 << 17
_one_at_a_time = threading.Lock()


class Forked:
    """The part of Popen that the lab uses."""

    def __init__(self, argv: list[str], cwd: Path, env: dict[str, str], outputs: list[str]) -> None:
        self.returncode: int | None = None
        self.pid = _ask({"argv": argv, "cwd": str(cwd), "env": env, "outputs": outputs})
        self._ended = os.pidfd_open(self.pid)
        weakref.finalize(self, os.close, self._ended)
        self._reaping = threading.Lock()  # Several threads may wait for it.

    def poll(self) -> int | None:
        return self._wait(0)

    def wait(self, timeout: float | None = None) -> int:
        code = self._wait(timeout)
        if code is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return code

    def _wait(self, timeout: float | None) -> int | None:
        if select.select([self._ended], [], [], timeout)[0]:
            with self._reaping:
                if self.returncode is None:
                    self.returncode = _ask({"reap": self.pid})
        return self.returncode


def _ask(request: dict[str, Any]) -> int:
    with _one_at_a_time:
        _server().send(json.dumps(request).encode())
        return int(_server().recv(_LARGEST_MESSAGE))


@cache
def _server() -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            ["env", "--default-signal=INT", sys.executable, "-P", __file__, str(theirs.fileno())],
            env={"LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _serve(line: socket.socket) -> dict[str, Any]:
    """Returns only in a fork, with what that is to run."""
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # Or each fork would copy every page that a collection visits.
    while message := line.recv(_LARGEST_MESSAGE):
        request: dict[str, Any] = json.loads(message)
        if "reap" in request:
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(request["reap"], 0)[1]))
        elif not os.fork():
            os.setsid()
            line.send(b"%d" % os.getpid())  # Only now can its process group be signalled.
            line.close()
            return request
    sys.exit()


def _become(argv: list[str], cwd: str, env: dict[str, str], outputs: list[str]) -> None:
    for number, path in enumerate(outputs, 1):
        with open(path, "w") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    sys.path.insert(0, os.path.dirname(argv[0]))
    runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    _become(**_serve(socket.socket(fileno=int(sys.argv[1]))))
