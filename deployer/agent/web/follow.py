"""Making PHP follow the switch, with no reload and no root.

When the web server hands PHP a path through `current`, each PHP process remembers where that led for two minutes,
and OPcache remembers the script for good. A request to the beacon makes the process that serves it forget both.
"""

from __future__ import annotations

import time
from urllib.parse import urljoin

from ...protocol.failure import Failure
from ..processes import procfs
from . import beacon
from .beacon import Signal
from .health import STALE_FIX, Web
from .http import Answer

_MOST_AT_ONCE = 64
_MOST_SCRIPTS = 30


class Unreached(Failure):
    """A process was busy for longer than we wait. That says nothing of the release."""


def resolves_afresh(web: Web, target: str) -> bool:
    """Whether the web server resolves `current` for each request. Asked only for a target that has no beacon."""
    site = web.context.site
    if beacon.is_in(site.release(target)):
        return False
    try:
        signal = beacon.read(web.get(web.url).headers)
    except Failure:
        return False
    return bool(signal and site.route(signal.script) == f"releases/{site.current()}")


def follow_switch(web: Web, previous: str | None) -> None:
    site = web.context.site
    involved = {site.release(name) for name in (web.release, previous) if name}
    if _is_resolved(web, web.live_answer):
        return
    try:
        answer = web.get(web.url)
    except Failure:
        return  # The health check says why.
    if _is_resolved(web, answer):
        return
    signal = beacon.read(answer.headers)
    if not (signal and all(map(beacon.is_in, involved))):
        with beacon.stand_in(involved, web.token) as path:
            url = urljoin(web.url, path)
            standing_in = beacon.read(web.get(url).headers)
            if standing_in and site.route(standing_in.script) == "current":
                _sweep(web, url, standing_in, previous)
                standing_in = beacon.read(web.get(url).headers)
        if standing_in:
            web.resolves_to = standing_in.release
            return
    if signal:
        _sweep(web, web.url, signal, previous)


def _is_resolved(web: Web, answer: Answer | None) -> bool:
    """Whether the web server itself had resolved `current`, so that PHP has nothing to forget."""
    signal = beacon.read(answer.headers) if answer else None
    return bool(signal and web.context.site.route(signal.script) != "current")


def _sweep(web: Web, url: str, signal: Signal, previous: str | None) -> None:
    """Ask side by side until every sibling of the process that gave `signal` has answered."""
    from concurrent.futures import ThreadPoolExecutor

    site = web.context.site
    public = signal.script.rpartition("/current/")[2].rpartition("/")[0]
    # A header has room for only so many.
    others = {*site.names()[-_MOST_SCRIPTS:], signal.release, previous or signal.release} - {web.release}
    scripts = [f"{site.release(name)}/{public}/index.php" for name in others]

    def forget(_: int) -> int | None:
        answered = beacon.read(web.get(url, scripts).headers)
        return answered.pid if answered else None

    table = procfs.scan()
    one = table.get(signal.pid)
    left = {pid for pid, other in table.items() if one and (other.parent, other.argv) == (one.parent, one.argv)}
    count, deadline = min(_MOST_AT_ONCE, len(left) + 1 if left else 16), time.monotonic() + web.patience
    with ThreadPoolExecutor(count) as pool:
        while True:
            reached = set(pool.map(forget, range(count)))
            left = (left - reached) & procfs.scan().keys()
            if not left or time.monotonic() > deadline:
                break
    # One that was reached last may have put the old script back into OPcache until then.
    forget(0)
    if left:
        raise Unreached(f"{len(left)} PHP processes could not be reached, and may serve old code.", STALE_FIX)
