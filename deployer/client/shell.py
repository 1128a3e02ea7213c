"""The user's commands on this machine, in the same strict shell as on the servers."""

import atexit
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from deployer.client import credentials
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol import cuts, hiding, programs
from deployer.protocol.events import Log, StepBegan, StepEnded

_LAST_WORDS_SECONDS = 1


class Shell:
    def __init__(self, project: Project, progress: Progress, directory: Path, env: Mapping[str, str]) -> None:
        self._project, self._progress, self._directory, self._env = project, progress, directory, env

    def run(self, script: str, timeout: float, step: str, summary: str, what: str) -> None:
        """Shown as a `step` with its `summary`. A failure calls it `what`."""
        secrets, started = credentials.known(self._project), time.monotonic()
        self._progress.event("", StepBegan(step))
        code, output = self._execute(script, timeout)
        output, summary, what = (hiding.hide(text, secrets) for text in (output, summary, what))
        self._progress.event("", Log(output.rstrip()))
        seconds = time.monotonic() - started
        self._progress.event("", StepEnded(step, not code, summary, seconds))
        programs.require_in_time(programs.Result(code, output), what, timeout)

    def _execute(self, script: str, timeout: float) -> programs.Result:
        child = subprocess.Popen(
            [*programs.STRICT_SHELL, script],
            cwd=self._directory,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        output = cuts.Output(cuts.MOST_LOGGED)
        reader = threading.Thread(target=output.drain, args=(child.stdout,), daemon=True)
        reader.start()

        def stop() -> None:
            if child.poll() is None:
                with suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()

        atexit.register(stop)  # A hook runs in a thread, which an interrupted deploy does not wait for.
        try:
            code = child.wait(timeout)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            stop()
            atexit.unregister(stop)
        reader.join(_LAST_WORDS_SECONDS)  # A build's daemon may keep the pipe open.
        return programs.stopped(output.text(), timeout) if code is None else programs.Result(code, output.text())
