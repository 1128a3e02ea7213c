"""Writing to the terminal. Everything goes through `Text`, so that no one's words are read as markup or escapes."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TextIO, cast

from deployer.output import tables
from deployer.output.outlet import Outlet

if TYPE_CHECKING:
    from rich.console import Console

Cell = str | tuple[str, str]  # Text, or text and its style.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_STATE_STYLES = {"ready": "green", "starting": "yellow", "draining": "yellow", "unknown": "yellow"}


def state_cell(state: str) -> Cell:
    """A worker's state, in its colour."""
    return state, _STATE_STYLES.get(state, "red")


def inert(text: str) -> str:
    """Text that cannot move the cursor, retitle the window, or pass for a command to a CI runner."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    text = _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", text).replace("##[", "## [")


def _styled(cell: Cell) -> tuple[str, str]:
    return (inert(cell), "") if isinstance(cell, str) else (inert(cell[0]), cell[1])


class Terminal:
    """rich on a terminal; plain lines when piped, which also spares its import."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream, self.outlet = stream, Outlet(stream)
        self.is_live = self.outlet.isatty()

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        return Console(file=cast(TextIO, self.outlet), highlight=False, markup=False, emoji=False)

    def line(self, *cells: Cell) -> None:
        parts = [_styled(cell) for cell in cells]
        if self.is_live:
            from rich.text import Text

            self.console.print(Text.assemble(*parts), soft_wrap=True)
        else:
            self.raw("".join(text for text, _ in parts))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        cells = [[(text.replace("\n", " "), style) for text, style in map(_styled, row)] for row in rows]
        # A pipe gets a line for each row, as grep and awk want, unless the user has said how wide it is.
        columns = os.environ.get("COLUMNS", "")
        width = self.console.width if self.is_live else int(columns) if columns.isdecimal() else None
        for line in tables.layout(headings, cells, width):
            self.line(*line)

    def ask(self, question: str) -> str | None:
        """None when there is nobody to ask."""
        if not (sys.stdin and sys.stdin.isatty()):
            return None
        self.outlet.write(inert(question))
        return sys.stdin.readline().strip()

    def json(self, document: object, indent: int | None = 2) -> None:
        """A CI runner finds `##[` anywhere in a line. Escaped, it is the same text to a JSON parser."""
        self.raw(json.dumps(document, indent=indent).replace("##[", "##\\u005b"))

    def raw(self, text: str) -> None:
        """For a line that we made, such as a command to the CI runner. No other can look like one."""
        self.outlet.write(f"{text}\n")
