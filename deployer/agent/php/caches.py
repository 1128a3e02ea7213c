"""What caches.php does."""

from __future__ import annotations

from typing import Sequence

from .edge import Php, question


@question("caches")
def build(php: Php, commands: Sequence[str], views: str, timeout: float) -> None:
    """`views` is the file that keeps compiled views for the next deploy, if any."""


@question("caches")
def optimize_packages(php: Php, timeout: float) -> list[str]: ...
