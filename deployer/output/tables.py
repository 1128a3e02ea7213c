"""Laying a table out for a width. No cell is cut: a column that has no room moves under its row."""

import re
import unicodedata
from collections.abc import Sequence

Part = tuple[str, str]  # Text and its style.
Line = list[Part]
_GAP, _INDENT = 2, 4
_SHORT, _LEAST_PROSE = 10, 30


def layout(headings: Sequence[str], rows: Sequence[Sequence[Part]], width: int | None) -> list[Line]:
    """What is long and the same in every row is said once. The last column is prose, which wraps or moves next."""
    widths = [max([_width(name), *(_width(row[at][0]) for row in rows)]) for at, name in enumerate(headings)]
    kept, last = list(range(len(headings))), len(headings) - 1

    def needed() -> int:
        return sum(widths[at] + _GAP for at in kept) - _GAP

    shared = [at for at in kept[1:] if len(rows) > 1 and headings[at] and len({row[at] for row in rows}) == 1]
    while width and needed() > width:
        room = width - needed() + widths[kept[-1]]
        if long_and_shared := [at for at in kept if at in shared and widths[at] > _LEAST_PROSE]:
            kept.remove(long_and_shared[0])
        elif len(kept) == 1 or (last in kept and room >= _LEAST_PROSE):
            widths[kept[-1]] = room
        else:
            kept.remove(
                last
                if last in kept
                else max(kept[1:], key=lambda at: (at in shared and widths[at] > _SHORT, widths[at]))
            )

    def aligned(row: Sequence[Part]) -> list[Line]:
        line = [(row[at][0] + " " * (widths[at] + _GAP - _width(row[at][0])), row[at][1]) for at in kept[:-1]]
        text, style = row[kept[-1]]
        first, *rest = _wrapped(text, widths[kept[-1]])
        return [[*line, (first, style)], *([(" " * (needed() - widths[kept[-1]]) + more, style)] for more in rest)]

    def under(row: Sequence[Part], columns: Sequence[int], indent: int, label: str = "") -> list[Line]:
        lines: list[Line] = []
        for at in (at for at in columns if row[at][0] not in ("", "-")):
            name, (text, style) = f"{label}{headings[at]}: " * bool(headings[at]), row[at]
            used = sum(_width(part) for part, _ in lines[-1]) if lines else 0
            if lines and used + _GAP + _width(name + text) <= (width or 0):
                lines[-1] += [(" " * _GAP + name, "dim"), (text, style)]
            else:
                first, *rest = _wrapped(name + text, (width or 0) - indent - _GAP)
                lines.append([(" " * indent + first[: len(name)], "dim"), (first[len(name) :], style)])
                lines += [[(" " * (indent + _GAP) + more, style)] for more in rest]
        return lines

    moved = [at for at in range(len(headings)) if at not in kept]
    common = [at for at in moved if at in shared]
    lines = aligned([(name, "dim") for name in headings])
    for row in rows:
        lines += aligned(row) + under(row, [at for at in moved if at not in common], _INDENT)
    return [_trimmed(line) for line in lines + (under(rows[0], common, 0, "every ") if common else [])]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _wrapped(text: str, width: int) -> list[str]:
    """At spaces only, so that a path or an id can still be copied."""
    lines = [""]
    for word in re.findall(r" *[^ ]+", text):
        if lines[-1] and _width(lines[-1] + word) > width:
            lines.append(word.lstrip(" "))
        else:
            lines[-1] += word
    return lines


def _trimmed(line: Line) -> Line:
    while len(line) > 1 and not line[-1][0].strip():
        line = line[:-1]
    return [*line[:-1], (line[-1][0].rstrip(), line[-1][1])]
