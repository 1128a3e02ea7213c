"""Questions for the person at the terminal, one at a time."""

import atexit
import fcntl
import os
import select
import signal
import termios
import threading
from functools import partial

from deployer.ssh.settings import Settings

# sshd's default LoginGraceTime: a later answer is of no use.
ANSWER_TIMEOUT = 120
_turn = threading.Lock()
_interrupted = threading.Event()  # the other hosts must not ask in their turn


def possible(host: Settings) -> bool:
    return os.isatty(0) and not host.enabled("batchmode")


def ask(question: str) -> bytes | None:
    """The answer, typed unseen, or None when none came. Unlike getpass, this has a deadline."""
    with _turn, open(_screen(), "wb", buffering=0) as terminal:
        if _interrupted.is_set():
            return None
        restore, silent = partial(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0)), termios.tcgetattr(0)
        # Ctrl-C ends the line, for a signal would reach the main thread and leave this one waiting.
        interrupt = silent[6][termios.VEOL] = silent[6][termios.VINTR]
        silent[3] &= ~(termios.ECHO | termios.ISIG)
        atexit.register(restore)  # the program may end while this thread waits
        termios.tcsetattr(0, termios.TCSAFLUSH, silent)
        try:
            terminal.write("".join(c for c in question if c.isprintable() or c == "\n").encode())
            answer = os.read(0, 4096) if select.select([0], [], [], ANSWER_TIMEOUT)[0] else b""
        finally:
            restore()
            atexit.unregister(restore)
            terminal.write(b"\n")
        if answer.endswith(interrupt):
            _interrupted.set()
            os.kill(os.getpid(), signal.SIGINT)
            return None
        return answer.rstrip(b"\r\n") if answer else None


def _screen() -> int:
    """Stdin's terminal, for writing. After `su` it belongs to another user, and cannot be opened by name."""
    is_read_only = fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY  # as with `< /dev/tty`
    return os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY) if is_read_only else os.dup(0)
