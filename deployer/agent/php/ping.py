"""What ping.php does. `reply` names the place of the answer."""

from __future__ import annotations

from dataclasses import dataclass

from .edge import Php, question


@dataclass
class Sent:
    id: str | None
    ahead: bool | None  # Whether other jobs wait before it, where the driver can tell.


@dataclass
class Pong:
    """Who ran it."""

    host: str
    release: str
    pid: int


@question("ping", timeout=10)
def halted(php: Php, connection: str, queue: str) -> str: ...


@question("ping", timeout=10)
def send(php: Php, connection: str, queue: str, reply: str, seconds: float, source: str) -> Sent: ...


@question("ping", timeout=10)
def answer(php: Php, connection: str, queue: str, reply: str) -> Pong | None: ...


@question("ping", timeout=10)
def withdraw(php: Php, connection: str, queue: str, reply: str, id: str | None, answered: bool) -> None: ...
