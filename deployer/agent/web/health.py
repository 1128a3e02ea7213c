"""The health check: the site answers well, and the answer comes from the right release."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, NamedTuple, Sequence
from urllib.parse import urlsplit

from ...protocol.failure import Failure
from ...protocol.reports import Health
from ..php import app as php
from ..site.state import State
from . import beacon, http
from .http import Answer

if TYPE_CHECKING:
    from ..context import Context

_RETRY_PAUSES = (0.1, 0.2)
_SAMPLES = 8
# How often `health.timeout` we wait in all: as a rule, and where the site was already slow before the switch.
_PATIENCE, _PATIENCE_WHEN_BUSY = 3, 12
_GATEWAY_ERRORS = (502, 504)
STALE_FIX = (
    "PHP remembers where `current` led. With nginx, use $realpath_root in place of $document_root for "
    "SCRIPT_FILENAME and DOCUMENT_ROOT. Otherwise reload PHP-FPM in a hook after the switch."
)


class NoBetterBefore(Failure):
    """Our request does not get through, and did not before the switch. That says nothing of the release."""


class _GatewayError(Failure):
    pass


def unshown(health: Health, is_octane: bool) -> Failure:
    return Failure(
        f"{health.url} answers, but does not show from which release.",
        "Set `health.url` to a route of the app's: no static file, and no Octane::route()."
        if is_octane
        else "Deploy with the config cache (`build.caches`), and give `invoke down` a --secret beside --render.",
    )


class Expectation(NamedTuple):
    status: int | None = None
    text: str | None = None
    # An app without /up is asked for its front page, which may be behind a login, or not exist.
    is_front_page: bool = False
    is_routed: bool = True

    def complaint(self, answer: Answer, from_app: bool) -> str:
        tolerated = (*range(300, 400), 401, 403, *(() if self.is_routed else (404,))) if self.is_front_page else ()
        is_fine = 200 <= answer.status < 300 or (from_app and answer.status in tolerated)
        if not (answer.status == self.status if self.status else is_fine):
            return f"answered {answer.status}" + (f", not {self.status}" if self.status else "")
        return f"answered without the text {self.text!r}" if self.text and self.text not in answer.body else ""


class Web:
    """This host's web tier, as one release should be serving it."""

    def __init__(self, context: Context, release: str, was_busy: bool = False) -> None:
        self.was_busy, self._was_circling = was_busy, False
        self.live_answer: Answer | None = None  # From before the switch.
        self.context, self.release, self.settings = context, release, context.config.health
        self.token = beacon.secret(State(context.site.state))
        # For a release without a beacon: the one that a stand-in showed PHP to resolve the web root to.
        self.resolves_to: str | None = None
        # Or, failing that: the release before it showed the web server to resolve `current` for each request.
        self.is_resolved_afresh = False
        app, given = context.app(release), self.settings.url
        self.is_explicit = bool(given and not given.startswith("/"))
        routed = php.routed(app, ["/up", "/"]) if app.boots and not given else ["/"]
        self.base = (app.facts.url if app.boots and app.facts.url.startswith("http") else "http://localhost").rstrip(
            "/"
        )
        path = given or ("/up" if "/up" in routed else "/")
        self.url = path if self.is_explicit else self.base + path
        self.expected = Expectation(self.settings.status, self.settings.text, not given and path == "/", "/" in routed)
        self._headers: dict[str, str] = {}

    @property
    def patience(self) -> float:
        """In one request, which keeps its place in PHP-FPM's queue."""
        return self.settings.timeout * (_PATIENCE_WHEN_BUSY if self.was_busy else _PATIENCE)

    @property
    def was_unwell(self) -> bool:
        answer = self.live_answer
        return bool(answer and answer.status < 500 and self.expected.complaint(answer, from_app=True))

    def require_passable(self, is_octane: bool, has_pool: bool = False) -> None:
        """Before the switch: refuse a URL that no release can pass. A site that is merely broken may get its fix."""
        try:
            answer = self.live_answer = self.glance(self.url)
        except http.Unreachable:
            raise
        except Failure as failure:
            self.was_busy, self._was_circling = isinstance(failure, http.Silent), isinstance(failure, http.Circle)
            return
        self.was_busy = has_pool and answer.status in _GATEWAY_ERRORS and not beacon.read(answer.headers)
        if answer.status not in (401, 403, 404) or beacon.read(answer.headers) or is_octane:
            return
        site, live = self.context.site, self.context.site.link
        would_name_itself = (
            self.token
            and beacon.is_in(live)
            and os.path.isfile(f"{live}/public/index.php")
            and not os.path.exists(f"{live}/storage/framework/down")
        )
        script = f"public{urlsplit(answer.url).path}"
        is_new = os.path.exists(f"{site.release(self.release)}/{script}") and not os.path.exists(f"{live}/{script}")
        if would_name_itself and not is_new and self.expected.complaint(answer, from_app=False):
            raise Failure(
                f"{answer.url} is answered {answer.status} by the web server, and never reaches the app.", http.URL_FIX
            )

    def get(self, url: str, forget: Sequence[str] | None = None) -> Answer:
        headers = {**self._headers, **beacon.request(self.token, forget)}
        return http.get(url, self._may_look_up(url), headers, self.patience)

    def glance(self, url: str) -> Answer:
        """At the live site, which a deploy does not wait long for."""
        return http.get(url, self._may_look_up(url), beacon.request(self.token, None), self.settings.timeout / 5)

    def _may_look_up(self, url: str) -> bool:
        """Only the user's own choice: APP_URL may lead to any host."""
        return self.is_explicit and urlsplit(url).netloc == urlsplit(self.url).netloc

    def evict(self) -> None:
        """Have OPcache give up the scripts of every other release."""
        headers = {**self._headers, **beacon.request(self.token, None), "X-Deployer-Evict": "1"}
        http.get(self.url, self.is_explicit, headers, self.settings.timeout)

    def serves(self, url: str) -> bool:
        """Whether the web tier has a page, or a login, at that URL."""
        try:
            status = self.get(url).status
        except Failure:
            return False
        return status < 400 or status in (401, 403)

    def is_unshown(self, health: Health, is_octane: bool) -> bool:
        """Where the release has no beacon for Octane, Octane's processes have to show it."""
        is_excused = is_octane and not (
            self.token and "deployerOctane" in beacon.cached_config(self.context.site.release(self.release))
        )
        return not (health.release or is_excused)

    def check(self, is_octane: bool) -> Health:
        pauses, deadline = list(_RETRY_PAUSES), time.monotonic() + self.patience
        while True:
            try:
                return self._sample(is_octane)
            except Failure as failure:
                if self._was_circling and isinstance(failure, http.Circle):
                    raise NoBetterBefore(f"{failure.message} It did so before the switch too.", failure.fix) from None
                is_crowded = self.was_busy and isinstance(failure, (http.Silent, _GatewayError))
                is_late = time.monotonic() > deadline
                if is_crowded and is_late:
                    fix = "See whether PHP-FPM has reached pm.max_children, then run `invoke verify`."
                    raise NoBetterBefore(f"{failure.message} It was no better before the switch.", fix) from None
                if is_late or not (pauses or is_crowded):
                    raise
            time.sleep(pauses.pop(0) if pauses else _RETRY_PAUSES[-1])

    def _sample(self, is_octane: bool) -> Health:
        answer, app = self.get(self.url), self.context.app(self.release)
        down = php.down(app) if answer.status == 503 and app.boots else None
        if down and down.cookie:
            self._headers["Cookie"] = f"laravel_maintenance={down.cookie}"
            answer = self.get(self.url)
        health, signal = self._judge(answer, bool(down), is_octane), beacon.read(answer.headers)
        # Given a path through `current`, each PHP process has its own idea of where that leads.
        for _ in range(_SAMPLES if signal and self.context.site.route(signal.script) == "current" else 0):
            self._judge(self.get(self.url), bool(down), is_octane)
        return health

    def _judge(self, answer: Answer, is_down: bool, is_octane: bool) -> Health:
        signal, site = beacon.read(answer.headers), self.context.site
        if signal and signal.release != self.release:
            raise Failure(f"{answer.url} is still answered by release {signal.release}.", STALE_FIX)
        if signal and signal.preloaded:
            raise Failure(
                f"{answer.url} is answered with classes of another release: PHP has preloaded {signal.preloaded}.",
                "Reload PHP, now and in a hook after `switch`. Or turn `opcache.preload` off.",
            )
        # A prerendered maintenance page is sent before the app loads its config.
        is_down = is_down and answer.status == 503
        is_mute = not signal and (
            is_down or is_octane or not self.token or not beacon.is_in(site.release(self.release))
        )
        complaint = "" if is_down else self.expected.complaint(answer, bool(signal) or is_mute)
        if complaint:
            kind = _GatewayError if answer.status in _GATEWAY_ERRORS and not signal else Failure
            raise kind(f"{answer.url} {complaint}.", "" if signal else "Check `health.url` in deploy.toml.")
        if not signal and not is_mute:
            raise Failure(
                f"{answer.url} answered {answer.status}, but not from release {self.release}.",
                f"Check that `health.url` reaches this site's PHP, and that the web root is {site.link}/public.\n"
                + STALE_FIX,
            )
        if signal and not signal.writable:
            self.context.note("PHP-FPM cannot write to storage/logs. Set `web_user` to its account.")
        if signal:
            release, evidence = signal.release, "the release named itself"
        elif self.resolves_to == self.release and not is_octane:
            release, evidence = self.release, "PHP resolves the web root to it"
        elif self.is_resolved_afresh and not is_down:
            release, evidence = self.release, "inferred: the web server resolves `current` for each request"
        else:
            return Health(answer.url, answer.status, None, "the answer does not show its release")
        return Health(answer.url, answer.status, release, evidence + (", in maintenance mode" if is_down else ""))
