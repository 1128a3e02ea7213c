"""Quantities, for people."""

from collections.abc import Iterable


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def size(count: float) -> str:
    if abs(count) < 1 << 20:
        return f"{count / 1024:.0f} KB"
    return f"{count / (1 << 20):.0f} MB" if abs(count) < 10 << 30 else f"{count / (1 << 30):.0f} GB"


def jobs(count: int) -> str:
    return f"{count:,} job" if count == 1 else f"{count:,} jobs"


def some(names: Iterable[object], most: int = 6) -> str:
    distinct = list(dict.fromkeys(map(str, names)))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")


def clipped(text: str, length: int = 200) -> str:
    return text if len(text) <= length else f"{text[:length]}..."
