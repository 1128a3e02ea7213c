"""Runs the product as a user does: in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.fork_server import Forked
from lab.system import LabError, wait_until

SCRIPTS = Path(sys.executable).parent


def client_environment(directory: Path) -> dict[str, str]:
    """An environment with nothing of the developer's own: no SSH agent, git settings or CI variables."""
    (directory / "home").mkdir(parents=True, exist_ok=True)
    identity = {"NAME": "Lab", "EMAIL": "lab@example.com"}
    return {
        "PATH": f"{SCRIPTS}:{os.environ['PATH']}",
        "LANG": "C.UTF-8",
        "HOME": str(directory / "home"),
        "XDG_STATE_HOME": str(directory / "state"),
        "XDG_CACHE_HOME": str(directory / "cache"),
        **{f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()},
    }


@dataclass(frozen=True, repr=False)
class Result:
    argv: list[str]
    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.stdout)
        except ValueError:
            raise LabError(f"No JSON document on stdout: {self}") from None

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def expect(self, code: int = 0) -> "Result":
        """Fail, showing all the output, unless this was the exit code."""
        if self.code != code:
            raise AssertionError(f"Expected exit {code}, but {self}")
        return self

    def __repr__(self) -> str:
        return f"`{' '.join(self.argv)}` exited {self.code}\n--- stdout\n{self.stdout}\n--- stderr\n{self.stderr}"


class Running:
    """A command in the background, in a process group of its own. If `forked`, it is a script of this Python's."""

    def __init__(self, argv: list[str], cwd: Path, env: dict[str, str], forked: bool = False) -> None:
        self.argv = argv
        self._files = Path(tempfile.mkdtemp(prefix="run-", dir=cwd.parent))
        self.process: Forked | subprocess.Popen[bytes]
        with (self._files / "stdout").open("w") as stdout, (self._files / "stderr").open("w") as stderr:
            if forked:
                self.process = Forked([str(SCRIPTS / argv[0]), *argv[1:]], cwd, env, [stdout.name, stderr.name])
                return
            # A shell ignores SIGINT in its background jobs, and the command must not inherit that.
            self.process = subprocess.Popen(
                ["env", "--default-signal=INT", *argv],
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        """All that it has printed so far."""
        return self._read("stdout") + self._read("stderr")

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def wait_for(self, text: str, timeout: float = 120) -> None:
        wait_until(lambda: not self.running or text in self.output, timeout, f"{text!r} in the output")
        if text not in self.output:
            raise LabError(f"Never printed {text!r}: {self.wait()}")

    def signal(self, number: int) -> None:
        if self.running:
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def wait(self, timeout: float = 300) -> Result:
        try:
            code = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise TimeoutError(f"Killed after {timeout:g} s: {self.wait()}") from None
        return Result(self.argv, code, self._read("stdout"), self._read("stderr"))

    def _read(self, name: str) -> str:
        return (self._files / name).read_text(errors="replace")
