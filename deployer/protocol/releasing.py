"""The requests that put a release live, and look after it."""

from __future__ import annotations

from dataclasses import dataclass, field

from .calls import Request
from .failure import Problem
from .reports import HostReport


@dataclass
class Commit:
    """The client posts it as "source". Of a directory outside git, nothing is known."""

    commit: str | None = None
    author: str = ""
    subject: str = ""
    committed_at: float | None = None


@dataclass
class Options:
    now: float = 0  # The client's clock names the release, so that all hosts agree.
    lock_wait: float = 0
    batch: int = 0
    watch: float = 0
    maintenance: bool = False
    allow_older: bool = False
    accept_settings: bool = False
    discard_edits: bool = False
    skip_rehearsal: bool = False
    to: str | None = None
    yes: bool = False
    composer_auth: str = field(default="", repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)  # Those in `composer_auth`.


@dataclass
class RunResult:
    release: str | None  # The one that was to go live.
    report: HostReport


@dataclass
class ExpectDeploy(Request[None]):
    """While the client builds, or finds that it need not. It changes nothing."""


@dataclass
class UnpackAhead(Request[None]):
    """Before a first deploy, while the client builds. `documents` are composer.json and its lock, by name."""

    documents: dict[str, str]
    options: Options


@dataclass
class Deploy(Request[RunResult]):
    options: Options
    is_joint = True


@dataclass
class Rehearse(Request[RunResult]):
    options: Options
    is_joint = True


@dataclass
class Rollback(Request[RunResult]):
    options: Options
    is_joint = True


@dataclass
class Verify(Request[RunResult]):
    wait: float
    watch: float = 0
    asks_live_app = True


@dataclass
class NextRelease:
    """What a host tells the others before a deploy."""

    id: str
    fallbacks: list[str]


@dataclass
class WaysBack:
    """What a host tells the others before a rollback."""

    live: str | None
    fallbacks: list[str]
    earlier: list[str]
    is_cut_short: bool


@dataclass
class BrokenPage:
    """Why a release cannot serve on the schema as it is now."""

    why: str
    evidence: str


@dataclass
class RunLocalHook(Request["HookResult"]):
    """To the client."""

    number: int
    when: str
    variables: dict[str, str]


@dataclass
class HookResult:
    problem: Problem | None = None
