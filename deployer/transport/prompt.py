"""Questions for the person at the terminal, one at a time."""

import atexit
import fcntl
import os
import select
import signal
import termios
import threading
from collections.abc import Iterator
from functools import partial

from deployer.transport import environment
from deployer.transport.stream import PERSON_SECONDS

_turn = threading.RLock()
_typed: dict[str, bytes] = {}
_interrupted = threading.Event()  # the other hosts must not ask in their turn


def passphrases(question: str, may_ask: bool) -> Iterator[bytes]:
    """What to try on a key, until one fits. What was typed for one host serves the others."""
    if given := environment.passphrase():
        yield given
    tried = None
    for _ in range(3 if may_ask else 0):
        with _turn:
            if _typed.get(question) in (None, tried):
                _typed[question] = ask(question) or b""
            tried = _typed[question]
        if not tried:
            return
        yield tried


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
            answer = os.read(0, 4096) if select.select([0], [], [], PERSON_SECONDS)[0] else b""
        finally:
            restore()
            atexit.unregister(restore)
            terminal.write(b"\n")
        if answer.endswith(interrupt):
            _interrupted.set()
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            return None
        return answer.rstrip(b"\r\n") if answer else None


def _screen() -> int:
    """Stdin's terminal, for writing. After `su` it belongs to another user, and cannot be opened by name."""
    is_read_only = fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY  # as with `< /dev/tty`
    return os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY) if is_read_only else os.dup(0)
