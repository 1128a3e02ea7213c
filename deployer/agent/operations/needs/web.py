"""The web server, PHP-FPM and APP_URL."""

from __future__ import annotations

import os
import pwd
import re
from typing import Mapping, Sequence
from urllib.parse import urlsplit

from ....protocol.cuts import read_text
from ....protocol.failure import Failure
from ....protocol.needs import NginxSite
from ...context import Context
from ...needs import virtual_hosts, web_config
from ...needs.extensions import Php
from ...site.accounts import Pool, pools

_URL = re.compile(r"https?://[\w.-]+(:\d{1,4}|:[1-5]\d{4})?(/\S*)?|https?://\[[\da-f:]+\](:\d{1,4})?(/\S*)?", re.I)
_THIS_MACHINE = re.compile(r"localhost|.*\.localhost|127\.[\d.]+|::1")


def app_url(env: Mapping[str, str]) -> tuple[str | None, list[Failure]]:
    url = env.get("APP_URL", "")
    fix = "Set it to the address that visitors use, such as https://example.com. Links in mail are made from it."
    if not env or _is_public(url):
        return url, []
    if _URL.fullmatch(url):
        return None, [Failure(f"APP_URL is {url}, which is no visitor's way to the site.", fix)]
    return None, [Failure(f"APP_URL is {f'{url}, which is not a URL' if url else 'not set'}.", fix)]


def _is_public(url: str) -> bool:
    return bool(_URL.fullmatch(url)) and not _THIS_MACHINE.fullmatch(urlsplit(url).hostname or "")


def check(context: Context, php: Php | None, url: str) -> tuple[str | None, Failure | None, NginxSite | None]:
    server, public = web_config.running(), f"{context.site.link}/public"
    url = url if _is_public(url) else ""
    if server:
        is_asked = (context.config.health.url or "/").startswith("/")
        failure = virtual_hosts.gap(server, public, url if url and is_asked else None)
        if not failure:
            ours = [host for host in server.hosts or [] if virtual_hosts.serves(host, public)]
            return f"{server.name} serves {public}{_other_php(ours, php)}" if ours else None, None, None
    elif _is_listening(urlsplit(url).port):
        return None, None, None
    else:
        failure = virtual_hosts.NoVirtualHost("No web server is running.")
    if not isinstance(failure, virtual_hosts.NoVirtualHost):
        return None, failure, None
    pool = _pool(context, php)
    lacking = ([] if server else ["nginx"]) + ([] if pool else [f"PHP-FPM {php.series if php else ''}".strip()])
    failure.fix = f"Install and start {' and '.join(lacking)}. " if lacking else ""
    failure.fix += "Add the virtual host below." if pool else "Then `deployer init` prints a virtual host."
    return None, failure, _site(context, pool, url) if pool else None


def _other_php(hosts: Sequence[web_config.VirtualHost], php: Php | None) -> str:
    """It may well work, but it is not the PHP that was checked, and that Composer installs for."""
    named = re.findall(r"php(\d\.\d+)-fpm", " ".join(address for host in hosts for address in host.php))
    if not php or not named or php.series in named:
        return ""
    return f', with PHP {named[0]}. To check and deploy with that one, set `php = "php{named[0]}"`'


def _is_listening(port: int | None) -> bool:
    """Caddy, say, whose files we do not read."""
    table = read_text("/proc/net/tcp") + read_text("/proc/net/tcp6")
    return any(int(local, 16) in (80, 443, port) for local in re.findall(r":(\w{4}) \w+:0000 0A ", table))


def _pool(context: Context, php: Php | None) -> Pool | None:
    """One of the PHP that deploys, and if there are several, the site's own."""
    ours = [
        pool for pool in pools() if not (php and pool.file.startswith("/etc/php/")) or f"/{php.series}/" in pool.file
    ]
    ours = [pool for pool in ours if pool.listen]
    user = context.config.web_user or pwd.getpwuid(os.geteuid()).pw_name
    return min(ours, key=lambda pool: (pool.user != user, not pool.file.endswith("/www.conf")), default=None)


def _site(context: Context, pool: Pool, url: str) -> NginxSite:
    parts, label = urlsplit(url), re.sub(r"[^\w.-]", "-", os.path.basename(context.site.root))
    is_debian = os.path.isdir("/etc/nginx/sites-enabled")
    pattern = "/etc/nginx/sites-enabled/%s" if is_debian else "/etc/nginx/conf.d/%s.conf"
    while os.path.lexists(file := pattern % label):  # It is another site's.
        label += "-new"
    port = parts.port if parts.port and parts.scheme == "http" else 80
    has_ipv6 = bool(read_text("/proc/net/if_inet6"))
    root, listen = f"{context.site.link}/public", pool.listen
    address = f"unix:{listen}" if "/" in listen else f"127.0.0.1:{listen}" if listen.isdigit() else listen
    return NginxSite(file, parts.hostname or "", port, root, address, has_ipv6, parts.scheme == "https")
