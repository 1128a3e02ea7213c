"""Running a task as a person does, at a terminal."""

import os
import pty
import re
import subprocess
import termios
from contextlib import contextmanager, suppress

from lab import wait_until


class Session:
    def __init__(self, child, keyboard):
        self._child, self._keyboard, self._seen = child, keyboard, bytearray()

    @property
    def screen(self):
        with suppress(BlockingIOError):
            while True:
                self._seen.extend(os.read(self._keyboard, 1 << 16))
        return re.sub(r"\x1b\[[\d;]*m", "", self._seen.decode(errors="replace"))

    def wait_for(self, text):
        with suppress(TimeoutError):
            wait_until(lambda: self._child.poll() is not None or text in self.screen)
        assert text in self.screen, self.screen

    def answer(self, question, typed):
        self.wait_for(question)
        os.write(self._keyboard, typed.encode())

    def expect(self, code):
        wait_until(lambda: self.screen is not None and self._child.poll() is not None, 120, "the command to end")
        assert self._child.returncode == code, self.screen
        return self.screen


@contextmanager
def at_terminal(project, *argv):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    termios.tcsetwinsize(theirs, (24, 80))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    child = subprocess.Popen(["setsid", "--ctty", *argv], cwd=project.path, env=project.env, **streams)
    try:
        yield Session(child, ours)
    finally:
        child.kill()
        child.wait()
        os.close(ours)
        os.close(theirs)
