"""Questions for the person at the terminal, one at a time."""

import os
import select
import signal
import termios
import threading

from deployer.ssh.settings import Settings

# sshd's default LoginGraceTime: a later answer is of no use.
ANSWER_TIMEOUT = 120
_turn = threading.Lock()
_interrupted = threading.Event()  # the other hosts must not ask in their turn


def possible(host: Settings) -> bool:
    return os.isatty(0) and not host.enabled("batchmode")


def ask(question: str) -> bytes:
    """The answer, typed unseen; empty when none came. Unlike getpass, this has a deadline."""
    with _turn, open(os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY), "wb", buffering=0) as terminal:
        if _interrupted.is_set():
            return b""
        before, silent = termios.tcgetattr(0), termios.tcgetattr(0)
        # Ctrl-C ends the line, for a signal would reach the main thread and leave this one waiting.
        interrupt = silent[6][termios.VEOL] = silent[6][termios.VINTR]
        silent[3] &= ~(termios.ECHO | termios.ISIG)
        termios.tcsetattr(0, termios.TCSAFLUSH, silent)
        try:
            terminal.write("".join(c for c in question if c.isprintable() or c == "\n").encode())
            answer = os.read(0, 4096) if select.select([0], [], [], ANSWER_TIMEOUT)[0] else b""
        finally:
            termios.tcsetattr(0, termios.TCSANOW, before)
            terminal.write(b"\n")
        if answer.endswith(interrupt):
            _interrupted.set()
            os.kill(os.getpid(), signal.SIGINT)
            return b""
        return answer.rstrip(b"\r\n")
