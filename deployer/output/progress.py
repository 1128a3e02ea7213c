"""A line for each step as it ends."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from deployer.output.logfile import LogFile
from deployer.output.reports import as_typed
from deployer.output.terminal import Cell, Terminal, inert
from deployer.protocol.events import Event, Log, Note, RollingBack, StepBegan, StepEnded, Waiting

if TYPE_CHECKING:
    from rich.status import Status


class Progress:
    """Keeps the notes, and shows nothing: what the Python API uses."""

    def __init__(self) -> None:
        self.notes: dict[str, list[str]] = {}

    def event(self, host: str, event: Event) -> None:
        """`host` is empty for the client's own events."""
        if isinstance(event, Note):
            self.notes.setdefault(host, []).append(event.text)

    def uploaded(self, host: str, sent: int, total: int) -> None:
        pass

    def say(self, text: str) -> None:
        pass


class Printer(Progress):
    def __init__(self, terminal: Terminal, log: LogFile, hosts: Sequence[str], verbose: bool) -> None:
        super().__init__()
        self._terminal, self._log, self._verbose = terminal, log, verbose
        self._width = max(map(len, hosts)) + 2 if len(hosts) > 1 else 0
        self._said: set[str] = set()
        self._doing: dict[str, str] = {}
        self._quarters: dict[str, int] = {}
        self._spinner: Status | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def event(self, host: str, event: Event) -> None:
        super().event(host, event)
        with self._lock:
            match event:
                case StepBegan():
                    self._show_activity(host, event.step)
                case StepEnded():
                    mark = ("ok  ", "green") if event.ok else ("FAIL", "bold red")
                    self._line(host, mark, f" {event.step:<8}", (f"{event.seconds:5.2f}s  ", "dim"), event.summary)
                case RollingBack():
                    self._line(host, (f"Rolling back to {event.to}: ", "bold yellow"), event.problem.message)
                case Waiting():
                    self._line(host, ("...  ", "dim"), event.text)
                case Note() if event.text not in self._said:
                    self._said.add(event.text)
                    self._line(host, ("note ", "yellow"), as_typed(event.text).replace("\n", "\n     "))
                case Log() if self._verbose and event.text:
                    self._line(host, (event.text, "dim"))
                case Log() | Note():
                    self._log.write(host, event.text)

    def uploaded(self, host: str, sent: int, total: int) -> None:
        text = f"upload {sent / 1e6:.1f} of {total / 1e6:.1f} MB"
        with self._lock:
            self._show_activity(host, text)
            quarter = sent * 4 // total if total > 20e6 and not self._terminal.is_live else 0
            if self._quarters.setdefault(host, 0) < quarter < 4:
                self._quarters[host] = quarter
                self._line(host, "...  ", text)

    def say(self, text: str) -> None:
        with self._lock:
            self._line("", (text, "yellow"))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._spinner:
                self._spinner.stop()

    def _line(self, host: str, *cells: Cell) -> None:
        self._log.write(host, "".join(cell if isinstance(cell, str) else cell[0] for cell in cells))
        self._terminal.line((host.ljust(self._width) if self._width else "", "cyan"), *cells)

    def _show_activity(self, host: str, text: str) -> None:
        if not self._terminal.is_live or self._is_closed:
            return
        from rich.text import Text

        self._doing[host] = f"{host}: {text}" if self._width else text
        shown = Text(inert(", ".join(self._doing.values())), "dim")
        if not self._spinner:
            self._spinner = self._terminal.console.status(shown)
            self._spinner.start()
        self._spinner.update(shown)
