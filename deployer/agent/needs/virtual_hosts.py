"""Why a request for the site's URL would not reach the site's PHP."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Sequence
from urllib.parse import urlsplit

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ..site.presence import is_gone
from .web_config import VirtualHost, WebServer

_RELOAD = "sudo nginx -t && sudo systemctl reload nginx"
_CLOCK_SLACK = 2


class NoVirtualHost(Failure):
    """A new one would mend it."""


def gap(server: WebServer, public: str, url: str | None) -> Failure | None:
    """None if there is none, or if the files cannot show it. Without a `url`, any name will do."""
    hosts = server.hosts
    if hosts is None:
        return None
    ours = [host for host in hosts if serves(host, public)]
    chosen = _answering(hosts, url) if url else next(iter(ours), None)
    if chosen in ours:
        return _cut_off_from_php(server, chosen) or _not_loaded(server, chosen)
    if chosen and (chosen.is_proxy or "$" in "".join(chosen.roots)):
        return None
    if url and ours:
        return _wrong_url(server, ours, url)
    if url and chosen and chosen.roots and _rank(chosen, urlsplit(url).hostname or ""):
        return Failure(
            f"{server.name} serves {urlsplit(url).hostname} from {chosen.roots[0]}, not from {public}.",
            f"Change the root in {chosen.file} and reload {server.name}. If that is another site, correct APP_URL.",
        )
    return _missing(server, public)


def serves(host: VirtualHost, public: str) -> bool:
    """A root that names today's release would stay on it."""
    releases = f"{os.path.dirname(os.path.dirname(public))}/releases/"
    return any(os.path.realpath(root) == os.path.realpath(public) and releases not in root for root in host.roots)


def _answering(hosts: Sequence[VirtualHost], url: str) -> VirtualHost | None:
    """As the health check asks: without TLS on this host, it tries port 80."""
    parts = urlsplit(url)
    for port in [parts.port] if parts.port else [443, 80] if parts.scheme == "https" else [80, 443]:
        listening = [host for host in hosts if port in host.ports]
        ranked = [(_rank(host, parts.hostname or ""), port in host.default_for) for host in listening]
        chosen = listening[ranked.index(max(ranked))] if listening else None
        if chosen and (chosen.roots or chosen.is_proxy):  # Otherwise it redirects, or turns the request away.
            return chosen
    return None


def _rank(host: VirtualHost, name: str) -> int:
    """An exact name beats a wildcard, which beats a regular expression. 0 is no match."""
    return max((_match(pattern, name) for pattern in host.names), default=0)


def _match(pattern: str, name: str) -> int:
    if pattern.startswith("~"):
        with suppress(re.error):
            return int(bool(re.search(re.sub(r"\(\?<(?=\w)", "(?P<", pattern[1:]), name)))
        return 0
    pattern = pattern.lower()
    if name == pattern:
        return 1000
    is_matched = f".{name}".endswith(pattern) if pattern.startswith(".") else fnmatchcase(name, pattern)
    return 1 + len(pattern) if is_matched else 0


def _wrong_url(server: WebServer, ours: Sequence[VirtualHost], url: str) -> Failure:
    names = [name for host in ours for name in host.names if name not in ("", "_")]
    ports = sorted({port for host in ours for port in host.ports})
    served = f"as {', '.join(dict.fromkeys(names))}" if names else "under no name"
    served += "" if set(ports) <= {80, 443} and not urlsplit(url).port else f" on port {', '.join(map(str, ports))}"
    return Failure(
        f"APP_URL leads to {urlsplit(url).netloc.rpartition('@')[2]}, but {server.name} serves this site {served}.",
        f"Correct APP_URL in .env, or add that name to {ours[0].file} and reload {server.name}.",
    )


def _missing(server: WebServer, public: str) -> Failure:
    message = f"{server.name} has no virtual host whose root is {public}."
    if server.name != "nginx":
        return Failure(message, "Add one with that DocumentRoot and APP_URL's host as its ServerName, and reload.")
    for file in sorted(glob.glob("/etc/nginx/sites-available/*")):
        if re.search(rf"(?m)^[^#\n]*\broot\s+\"?{re.escape(public)}", read_text(file)):
            fix = f"{file} is not enabled. On the server, run: sudo ln -s {file} /etc/nginx/sites-enabled/ && {_RELOAD}"
            return Failure(message, fix)
    return NoVirtualHost(message, "Add one. `deployer init` prints one that matches this server.")


def _cut_off_from_php(server: WebServer, host: VirtualHost) -> Failure | None:
    if host.is_proxy:
        return None
    if not host.php:
        fix = "Add one for index.php. Or disable that file, and `deployer init` prints a whole virtual host."
        return Failure(f"{host.file} has no fastcgi_pass, so {server.name} runs no PHP for this site.", fix)
    sockets = [address[5:] for address in host.php if address.startswith("unix:") and "$" not in address]
    if len(sockets) < len(host.php) or not all(is_gone(os.path.realpath(socket)) for socket in sockets):
        return None
    there = ", ".join(sorted(glob.glob("/run/php*/*.sock")))
    fix = f"Start that PHP-FPM, or name one that runs: {there}." if there else "Install PHP-FPM, and start it."
    return Failure(f"{host.file} passes PHP to {sockets[0]}, which does not exist.", fix)


def _not_loaded(server: WebServer, host: VirtualHost) -> Failure | None:
    changed_at = max(os.stat(host.file).st_mtime, os.lstat(host.file).st_mtime)
    if server.loaded_at and changed_at > server.loaded_at + _CLOCK_SLACK:
        return Failure(f"{host.file} has changed since nginx last loaded it.", f"On the server, run: {_RELOAD}")
    return None
