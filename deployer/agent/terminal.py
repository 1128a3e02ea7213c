"""A terminal for a command that may ask questions. Its keys and its screen go through the link's pipe."""

from __future__ import annotations

import codecs
import fcntl
import os
import select
import struct
import termios
import threading
from contextlib import suppress
from typing import Callable

from ..protocol import hiding
from ..protocol.execute import Screen
from ..protocol.link import CutOff
from .context import Context

# A prompt may end in what could be the start of a secret. So little of it is shown after this pause.
_HELD_SECONDS, _MOST_LET_GO = 0.1, 5
_LAST_READS = 100  # More than a terminal holds, and a bound on a child of the command that goes on printing.
_CTRL_C = b"\x03"


class PseudoTerminal:
    def __init__(self, context: Context, screen: Screen, may_interrupt: bool) -> None:
        self._context, self._may_interrupt = context, may_interrupt
        self._ours, self.theirs = os.openpty()
        self._resize(screen)
        settings = termios.tcgetattr(self.theirs)
        for key in [termios.VSUSP] if may_interrupt else [termios.VSUSP, termios.VINTR, termios.VQUIT]:
            settings[6][key] = b"\0"
        settings[0] |= 0o40000  # IUTF8: a backspace erases a whole character.
        termios.tcsetattr(self.theirs, termios.TCSANOW, settings)

    @staticmethod
    def take_control() -> None:
        """In the child, so that Ctrl-C and /dev/tty reach it."""
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def relay(self, is_running: Callable[[], bool]) -> None:
        threading.Thread(target=self._type, daemon=True).start()
        decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
        self._show("\r")  # The client hands over the keyboard at the first output, when no login can need it any more.
        last_reads = _LAST_READS
        while last_reads:
            has_ended = not is_running()
            last_reads -= has_ended
            if select.select([self._ours], [], [], _HELD_SECONDS)[0]:
                text = self._context.redact(held + decoder.decode(os.read(self._ours, 1 << 16)))
                end = len(text) - hiding.begun(text, self._context.all_secrets)
            elif has_ended:
                break
            else:
                text, end = held, len(held) * (len(held) <= _MOST_LET_GO)
            self._show(text[:end])
            held = text[end:]
        self._show(held)
        with suppress(CutOff):
            self._context.link.send(None)

    def _show(self, text: str) -> None:
        with suppress(CutOff):  # A migration goes on, and must not block on its output.
            if text:
                self._context.link.send(None, text.encode())

    def _type(self) -> None:
        with suppress(CutOff, OSError):
            while True:
                screen, keys = self._context.link.receive()
                if isinstance(screen, Screen):
                    self._resize(screen)
                if _CTRL_C in keys and not self._may_interrupt:
                    self._show("\r\nA migration is left to finish. To a question, answer no.\r\n")
                while keys:
                    keys = keys[os.write(self._ours, keys) :]

    def _resize(self, screen: Screen) -> None:
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", screen.rows, screen.columns, 0, 0))
