"""Whether the health URL reaches the site at all, when no release of ours is live to show it."""

from __future__ import annotations

import os
import shutil
from contextlib import contextmanager, suppress
from typing import Iterator
from urllib.parse import urljoin, urlsplit

from ...protocol.failure import Failure
from ..commands import start
from . import beacon, http
from .health import Web

# No PHP process may remember that `current` led here.
_FORGET = """
http_response_code(503);
clearstatcache(true);
function_exists('opcache_invalidate') && @opcache_invalidate(__FILE__, true);
"""
# It cleans up when our pipe closes, so also when the agent is killed.
_KEEPER = 'read -r _; rm -f current; rm -rf "$0"'
_PLACEHOLDER = ".deployer-placeholder"


def require_for_first_release(web: Web) -> None:
    """For a moment, `current` leads to a placeholder that has only the beacon."""
    site, token = web.context.site, os.urandom(16).hex()
    release = site.release(web.release)
    if os.path.lexists(site.link) or os.path.isfile(f"{release}/public{urlsplit(web.url).path}"):
        return
    with _placeholder(site.root, release, token):
        answer = http.get(web.url, web.is_explicit, beacon.request(token, None), web.patience)
    # Octane can start only once there is a release.
    awaits_octane = answer.status >= 500 and os.path.isdir(f"{release}/vendor/laravel/octane")
    if not beacon.read(answer.headers) and not awaits_octane:
        raise _never_reaches(web, answer)


@contextmanager
def _placeholder(root: str, release: str, token: str) -> Iterator[None]:
    public = f"{root}/{_PLACEHOLDER}/public"
    keeper = start(["sh", "-c", _KEEPER, _PLACEHOLDER], root, None)
    try:
        os.makedirs(public, exist_ok=True)
        with open(f"{public}/index.php", "w") as script:
            script.write(beacon.source(token, 1) + _FORGET)
        for rules in ".htaccess", "public/.htaccess":
            with suppress(FileNotFoundError):
                shutil.copy(f"{release}/{rules}", f"{root}/{_PLACEHOLDER}/{rules}")
        for path in os.path.dirname(public), public, f"{public}/index.php":
            os.chmod(path, 0o755)
        os.symlink(_PLACEHOLDER, f"{root}/current")
        yield
    finally:
        keeper.communicate()


def require_for_takeover(web: Web, own_status: int) -> None:
    """`own_status` is what the live release itself answers for the health URL."""
    answer, live = web.live_answer, web.context.site.link
    if not answer or answer.status >= 500 or beacon.read(answer.headers) or not 0 < own_status < 500:
        return
    if answer.status != own_status and web.expected.complaint(answer, from_app=False):
        raise _never_reaches(web, answer)
    # A URL of the user's choice may be all that its virtual host passes on.
    if not web.settings.url and os.access(f"{live}/public", os.W_OK):
        with beacon.stand_in([os.path.realpath(live)], web.token) as path:
            script, text = f"{live}/public{path}", f"{live}/public{path}.txt"
            with open(text, "w") as file:
                file.write(path)
            try:
                os.chmod(text, os.stat(script).st_mode | 0o444)
                answers = [web.get(urljoin(web.url, each)) for each in (f"{path}.txt", path)]
            finally:
                os.unlink(text)
        is_served = answers[0].body == path or beacon.read(answers[1].headers)
        if not is_served and answers[0].status in (200, 404):
            raise _never_reaches(web, answer)


def _never_reaches(web: Web, answer: http.Answer) -> Failure:
    return Failure(
        f"{answer.url} is answered {answer.status} by the web server or another site, and never reaches the app.",
        f"Check that the web root is {web.context.site.link}/public, and that PHP-FPM runs. {http.URL_FIX}",
    )
