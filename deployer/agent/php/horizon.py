"""What horizon.php knows and does."""

from __future__ import annotations

from dataclasses import dataclass, field

from .edge import Php, question


@dataclass
class Master:
    """Horizon's own record of one."""

    name: str
    pid: int
    paused: bool = False
    ours: bool = True  # It is named after this host.
    matched: bool = True  # horizon:terminate would take it for this host's.
    supervisors: dict[str, dict[str, int]] = field(default_factory=dict)  # The processes of each, by pool.
    pauses: dict[str, bool] = field(default_factory=dict)


@question("horizon", timeout=10)
def masters(php: Php) -> list[Master]: ...


@question("horizon")
def terminate(php: Php) -> None: ...
