"""What files.php knows."""

from __future__ import annotations

from dataclasses import dataclass

from .edge import Php, question


@dataclass
class Places:
    disks: list[str]
    caches: list[str]


@question("files")
def places(php: Php) -> Places: ...
