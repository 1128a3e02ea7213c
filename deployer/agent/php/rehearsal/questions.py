"""What the rehearsal's scripts answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

from ..edge import Php, question


@dataclass
class Fault:
    message: str
    file: str = ""
    line: int = 0
    missing: str = ""  # The class or view that was not found.
    lacks_package: bool = False  # No installed package has its namespace.
    is_absent: bool = False  # What was asked for does not exist at all.
    lacks_method: bool = False


@dataclass
class Loaded:
    faults: dict[str, Fault]  # By position.
    stopped_at: int | None = None


@dataclass
class Reference:
    by: str
    name: str
    part: str = ""
    methods: list[str] = field(default_factory=list)  # One of them will do.
    is_implied: bool = False  # By Route::resource().
    fault: Fault | None = None  # For what is no class.


@dataclass
class Waiting:
    classes: dict[str, int]  # How many jobs name each.
    read: int
    unread: int


@question("rehearsal/loading")
def classes(php: Php, files: Sequence[str], not_run: str) -> dict[str, str]: ...


@question("rehearsal/loading", timeout=120)
def load(php: Php, wanted: Sequence[tuple[str, Sequence[str]]]) -> Loaded: ...


@question("rehearsal/wiring")
def references(php: Php, parts: Sequence[str]) -> dict[str, Reference]: ...


@question("rehearsal/wiring")
def known(php: Php, names: Sequence[str]) -> list[str]: ...


@question("rehearsal/wiring", timeout=120)
def syntax_errors(php: Php, files: Sequence[str]) -> dict[str, Fault]: ...


@question("rehearsal/wiring")
def missing_views(php: Php, files: Sequence[str]) -> dict[str, Fault]: ...


@question("rehearsal/wiring")
def line_in_view(php: Php, file: str, line: int) -> int: ...


@question("rehearsal/wiring")
def login_path(php: Php) -> str | None: ...


@question("rehearsal/queue")
def waiting(
    php: Php, connection: str, queues: Sequence[str], everywhere: bool, most: int, seconds: float
) -> Waiting: ...


@question("rehearsal/queue")
def work(php: Php, connection: str, timeout: float) -> bool: ...
