"""The assets that a page links on its own site."""

from __future__ import annotations

from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

# A development server's, as when Vite's `hot` file was committed.
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def in_page(html: str, url: str) -> dict[str, bool]:
    """Each one's URL, and whether it is a stylesheet or a script."""
    reader = _Reader(url)
    with suppress(AssertionError, NotImplementedError):  # At a <![ that it cannot read.
        reader.feed(html)
    return reader.found


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base, self._host = url, urlsplit(url).netloc
        self.found: dict[str, bool] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: (value or "").strip() for name, value in attrs}
        relations = set(given.get("rel", "").lower().split()) if tag == "link" else set()
        is_code = tag == "script" or not relations.isdisjoint(["stylesheet", "modulepreload"])
        target = given.get("src" if tag in ("script", "img") else "href", "")
        # What a template in the browser fills in is no address yet.
        if not target or target[0] in "#?" or any(mark in target for mark in "{}<>"):
            return
        with suppress(ValueError):
            parts = urlsplit(urljoin(self._base, target))
            if tag == "base":
                self._base = parts.geturl()
            elif is_code or tag == "img" or not relations.isdisjoint(["icon", "preload"]):
                is_ours = parts.netloc == self._host or (is_code and parts.hostname in LOOPBACK)
                if is_ours and parts.scheme in ("http", "https"):
                    url = parts._replace(fragment="").geturl()
                    self.found[url] = is_code or self.found.get(url, False)
