"""Questions for the person at the terminal, one at a time."""

import atexit
import os
import select
import termios
import threading

from deployer.ssh.settings import Settings

# sshd's default LoginGraceTime: a later answer is of no use.
ANSWER_TIMEOUT = 120
_turn = threading.Lock()


def possible(host: Settings) -> bool:
    return os.isatty(0) and not host.enabled("batchmode")


def ask(question: str) -> bytes:
    """The answer, typed unseen; empty when none came. Unlike getpass, this has a deadline."""
    with _turn, open(os.ttyname(0), "r+b", buffering=0) as terminal:
        before, silent = termios.tcgetattr(0), termios.tcgetattr(0)
        silent[3] &= ~termios.ECHO

        def restore() -> None:
            termios.tcsetattr(0, termios.TCSANOW, before)

        atexit.register(restore)  # Ctrl-C ends the main thread, not this one
        termios.tcsetattr(0, termios.TCSAFLUSH, silent)
        try:
            terminal.write("".join(c for c in question if c.isprintable() or c == "\n").encode())
            answered = select.select([0], [], [], ANSWER_TIMEOUT)[0]
            return os.read(0, 4096).rstrip(b"\r\n") if answered else b""
        finally:
            restore()
            atexit.unregister(restore)
            terminal.write(b"\n")
