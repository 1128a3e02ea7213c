"""The pages of the new release and the assets that they link, beside those of the live one."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Iterable, Mapping
from urllib.parse import unquote, urlsplit

from ...protocol.failure import Failure
from ..web import http
from . import links, verdicts
from .server import Server, Visit
from .source import Source
from .verdicts import Page

if TYPE_CHECKING:
    from ..web.health import Web


class Pages:
    """One release's."""

    def __init__(self, web: Web, server: Server, headers: Mapping[str, str]) -> None:
        self._web, self._server, self._headers = web, server, headers
        self._base_path = urlsplit(web.base).path
        self._listed = [web.base + path for path in web.settings.pages]
        self._pages: dict[str, Page] = {}

    def page(self, url: str, again: bool = False) -> Page:
        if again or url not in self._pages:
            visit, is_health = self._visit(url), url == self._web.url
            complaint = verdicts.complaint(visit)
            if is_health and visit.answer.status:
                complaint = self._web.expected.complaint(visit.answer, from_app=True)
            # The web server answers for a file by itself.
            self._pages[url] = Page(visit, "" if self.has_file(url) else complaint, is_health, url in self._listed)
        return self._pages[url]

    def assets(self, url: str) -> dict[str, bool]:
        answer = self.page(url).visit.answer
        if answer.status != 200 or "html" not in answer.headers.get("content-type", ""):
            return {}
        return links.in_page(answer.body, answer.url)

    def file_of(self, url: str) -> str:
        path, base = unquote(urlsplit(url).path), self._base_path
        return self._server.public + (path[len(base) :] if path.startswith(f"{base}/") else path).replace("\0", "")

    def has_file(self, url: str) -> bool:
        return os.path.isfile(self.file_of(url))

    def is_shared(self, url: str) -> bool:
        """Such as an upload, which is no part of a release."""
        return not os.path.realpath(self.file_of(url)).startswith(f"{os.path.realpath(self._server.public)}/")

    def has_route(self, url: str) -> bool:
        """As Livewire's script has."""
        return _is_asset(self._visit(url).answer)

    def _visit(self, url: str) -> Visit:
        return self._server.visit(url, self._base_path, self._headers)


def missing_assets(
    web: Web, url: str, new: Pages, live: Pages | None, urls: Iterable[str], source: Source
) -> dict[str, bool]:
    """Those of a page that would not be found, each with whether the release is to blame."""
    missing, host = {}, urlsplit(new.page(url).visit.answer.url).netloc
    for asset, is_code in new.assets(url).items():
        parts = urlsplit(asset)
        is_here = parts.netloc == host
        if is_here and (new.has_file(asset) or new.is_shared(asset) or (is_code and new.has_route(asset))):
            continue
        if is_here and live and live.has_file(asset):
            missing[parts.path] = True
            continue
        # An image that no changed file names comes from the data.
        is_meant = is_code or any(source.naming(parts.path.lstrip("/"), source.changed))
        if not is_meant or (is_here and (_web_server_has(web, asset) or new.has_route(asset))):
            continue
        linked = {urlsplit(each)[:3] for page in urls for each in live.assets(page)} if live else set()
        if not (live and parts[:3] in linked and not (is_here and is_code and live.has_route(asset))):
            missing[parts.path if is_here else asset] = is_code or bool(live)
    return missing


def _web_server_has(web: Web, url: str) -> bool:
    """By an alias, a rewrite or a proxy of its own."""
    with suppress(Failure):
        return _is_asset(web.get(url))
    return False


def _is_asset(answer: http.Answer) -> bool:
    """A route that catches every path answers with a page."""
    is_page = (
        answer.status == 200 and "html" in answer.headers.get("content-type", "") and answer.body.lstrip()[:1] == "<"
    )
    return 0 < answer.status < 400 and not is_page
