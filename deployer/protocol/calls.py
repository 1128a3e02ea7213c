"""How the client calls an agent, and how the agents of one run hear of each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from .failure import Problem

T = TypeVar("T")

CLIENT = ""  # In place of a host's name.
FAILED, LEFT, CANCEL, GO, SWITCHING = "failed", "left", "cancel", "go", "switching"


class Request(Generic[T]):
    """A dataclass whose answer is a T. The module of the same name in agent/operations/ gives that answer."""

    # The hosts work on it together, and each must learn when another has ended. It is an agent's last.
    is_joint: ClassVar[bool] = False
    # Each host makes it by itself, so that one host's failure leaves the others changed.
    is_change: ClassVar[bool] = False
    # The live release then boots while the answer's code loads.
    asks_live_app: ClassVar[bool] = False


@dataclass
class Stages:
    """Those of deploy.toml, each as its name, a line break and its path."""

    own: list[str]  # This one, then any other name for the same site.
    others: list[str]


@dataclass
class Hello:
    """The client's first frame."""

    config: str  # deploy.toml, validated, as JSON.
    host: str
    by: str
    is_partial: bool  # --only left out some hosts.
    stages: Stages = field(default_factory=lambda: Stages([""], []))


@dataclass
class Call:
    request: Request[Any]


@dataclass
class Answer:
    """Calls are answered in their order."""

    value: Any = None
    problem: Problem | None = None
    may_have_switched: bool = False


@dataclass
class Post:
    """A notice, which the client passes on to the other hosts."""

    name: str
    host: str
    data: Any = None


@dataclass
class Ready:
    """This host may switch. The client posts GO when the whole wave has said so."""

    wave: list[str]


@dataclass
class Ask:
    """A call to the client. It posts the answer under `name`, once for all hosts that ask."""

    name: str
    request: Request[Any]
