"""Whether a server has what the app's first deploy will need."""

from __future__ import annotations

from dataclasses import dataclass, field

from .calls import Request
from .failure import Problem


@dataclass
class Need:
    name: str
    found: str = ""  # Empty with no problems: it could not be checked.
    problems: list[Problem] = field(default_factory=list)


@dataclass
class NginxSite:
    """What a new virtual host has to match."""

    file: str
    name: str
    port: int
    root: str
    php: str
    has_ipv6: bool
    wants_tls: bool


@dataclass
class Needs:
    needs: list[Need]
    nginx: NginxSite | None  # Only where the site has no virtual host.


@dataclass
class CheckNeeds(Request[Needs]):
    composer_files: dict[str, str] = field(repr=False)
    settings: dict[str, str] = field(repr=False)  # For a server that has no .env yet.
