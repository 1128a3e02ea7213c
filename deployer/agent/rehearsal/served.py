"""The rehearsed pages as the web tier serves them. It has limits, an account and a php.ini of its own."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Sequence

from ...protocol.failure import Failure
from ..web import http

if TYPE_CHECKING:
    from ..web.health import Web

_MAINTENANCE = 503


def working(web: Web, urls: Sequence[str]) -> list[str]:
    """Before the switch. A site that is slow is not asked for the rest."""
    found = []
    with suppress(Failure):
        for url in urls:
            found += [url] * (web.glance(url).status < 500)
    return found


def failure_of(web: Web, url: str, must_reach: bool) -> Failure | None:
    """Asked twice, since a provider may have had a hiccup. Its address may be one that only a load balancer has."""
    try:
        for _ in range(2):
            status = web.get(url).status
            if status < 500 or status == _MAINTENANCE:
                return None
    except Failure as failure:
        return failure if must_reach or not isinstance(failure, (http.Unreachable, http.Circle)) else None
    message = f"On release {web.release}, the web tier answers {http.shown(url)} with {status}."
    return Failure(message, "See the web server's error log, and `invoke logs`.")
