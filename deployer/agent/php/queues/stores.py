"""What stores.php knows. `host` goes into the id of a store that lies on the host's own disk."""

from __future__ import annotations

from dataclasses import dataclass

from ....protocol.queues.snapshot import Store
from ..edge import Php, question


@dataclass
class Description:
    connections: dict[str, Store]
    failed: Store
    locks: Store
    environment: str
    can_pause: bool
    cache_path: str | None
    config_cache: str | None
    logs: list[str]
    debug: bool = False
    sqlite_waits: bool = False  # By its own config.
    down: bool = False
    down_error: str = ""


@question("queues/stores")
def describe(php: Php, host: str) -> Description: ...


@question("queues/stores")
def failed(php: Php, host: str) -> Store: ...


@question("queues/stores")
def may_pause(php: Php) -> bool: ...


@question("queues/stores")
def horizon_timeout(php: Php) -> float | None: ...


@question("queues/stores")
def logs(php: Php) -> list[str]: ...


@question("queues/stores")
def time_zone(php: Php) -> str: ...
