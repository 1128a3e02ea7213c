"""What caches.php does."""

from __future__ import annotations

from typing import Sequence

from .edge import Php, question


@question("caches")
def build(php: Php, commands: Sequence[str], timeout: float) -> list[str]: ...


@question("caches")
def optimize_packages(php: Php, timeout: float) -> list[str]: ...
