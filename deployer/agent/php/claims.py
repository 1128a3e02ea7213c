"""What claims.php knows."""

from __future__ import annotations

from typing import Sequence

from .edge import Php, question


@question("claims")
def claims(php: Php) -> dict[str, str]: ...


@question("claims")
def claim(php: Php, site: str, details: str) -> None: ...


@question("claims")
def withdraw(php: Php, sites: Sequence[str]) -> None: ...
