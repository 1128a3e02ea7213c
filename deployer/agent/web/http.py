"""Requests to the site on this very host, whatever its name resolves to."""

from __future__ import annotations

import http.client
import ipaddress
import os
import socket
import ssl
from contextlib import closing
from typing import Callable, Mapping, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from ...protocol.failure import Failure
from ...protocol.programs import log

_MOST_REDIRECTS = 5
_MOST_BYTES = 1 << 20
_PORTS = {"http": 80, "https": 443}
_FIX = "Start the web server, or set `health.url` to where it listens. `health.enabled = false` skips the check."
URL_FIX = (
    "Set `health.url` to a URL that the web server passes to this site's PHP when this host asks; put user:password@ "
    "in it for basic authentication. `health.enabled = false` skips the check."
)


class Unreachable(Failure):
    """Nothing listens, or whatever does hangs up without an answer."""


class Silent(Failure):
    """No answer came in time."""


class Circle(Failure):
    """The redirects do not end."""


class Answer(NamedTuple):
    url: str
    status: int
    headers: Mapping[str, str]
    body: str
    cookies: tuple[str, ...] = ()


class Door(NamedTuple):
    address: str
    port: int
    tls: bool
    is_local: bool = True


def doors(url: str, is_explicit: bool, own_address: str) -> list[Door]:
    """Where to knock, in order. A load balancer would send the site's name to any host, so that comes last."""
    parts = urlsplit(url)
    name, tls = parts.hostname or "localhost", parts.scheme == "https"
    port = parts.port or _PORTS[parts.scheme]
    local = list(dict.fromkeys(filter(None, ["127.0.0.1", own_address])))
    try:
        is_loopback = ipaddress.ip_address(name).is_loopback
    except ValueError:
        is_loopback = False
    found = [Door(address, port, tls) for address in ([name] if is_loopback else local)]
    if tls and not parts.port:  # The load balancer may be the one that speaks TLS.
        found += [Door(address, 80, False) for address in local]
    return found + ([Door(name, port, tls, is_local=False)] if is_explicit and not is_loopback else [])


def shown(url: str) -> str:
    """Without a password or a token in its query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def get(url: str, is_explicit: bool, headers: Mapping[str, str], timeout: float) -> Answer:
    return follow(url, headers, lambda url, sent: get_once(url, is_explicit, sent, timeout))


def follow(url: str, headers: Mapping[str, str], ask: Callable[[str, Mapping[str, str]], Answer]) -> Answer:
    """Follows redirects within the site, with its cookies. One that leads to another site is the answer."""
    first = urlsplit(url)
    sent = {"User-Agent": "artisan-deployer", "Accept": "text/html,*/*", "Connection": "close", **headers}
    if first.username:
        import base64
        from urllib.parse import unquote

        sent["Authorization"] = "Basic " + base64.b64encode(unquote(first.netloc.rpartition("@")[0]).encode()).decode()
    for _ in range(_MOST_REDIRECTS + 1):
        answer = ask(url, sent)
        if not 300 <= answer.status < 400 or "location" not in answer.headers:
            return answer
        sent["Cookie"] = "; ".join(filter(None, [*answer.cookies, sent.get("Cookie")]))
        url = urljoin(url, answer.headers["location"])
        names = {(urlsplit(each).hostname or "").replace("www.", "", 1) for each in (url, first.geturl())}
        if len(names) > 1 or urlsplit(url).scheme not in _PORTS:
            return answer
    fix = "Check `health.url`. Behind a load balancer, have the app trust 127.0.0.1 as a proxy too."
    raise Circle(f"{shown(first.geturl())} redirects more than {_MOST_REDIRECTS} times.", fix)


def get_once(url: str, is_explicit: bool, headers: Mapping[str, str], timeout: float) -> Answer:
    own_address = [*os.environ.get("SSH_CONNECTION", "").split(), "", "", ""][2]
    errors, has_listener = [], False
    for door in doors(url, is_explicit, own_address):
        if has_listener and not door.is_local:
            break  # Another host's answer would pass for this one's.
        try:
            stream = socket.create_connection((door.address, door.port), timeout)
        except OSError as error:
            errors.append(f"{door.address}:{door.port}: {error.strerror or error}")
            continue
        has_listener = True
        try:
            return exchange(stream, door, url, headers)
        except (ConnectionError, ssl.SSLError) as error:  # A catch-all server turns away names that it does not know.
            errors.append(f"{door.address}:{door.port}: {error}")
        except (OSError, http.client.HTTPException) as error:
            kind = Silent if isinstance(error, socket.timeout) else Failure
            raise kind(f"{shown(url)} gave no answer: {error}.", "Check the web server's error log.") from None
    if has_listener:
        raise Unreachable(f"The web server hangs up on {shown(url)} without an answer.", URL_FIX, "\n".join(errors))
    raise Unreachable(f"Nothing on this host answers for {shown(url)}.", _FIX, "\n".join(errors))


def exchange(stream: socket.socket, door: Door, url: str, headers: Mapping[str, str]) -> Answer:
    parts = urlsplit(url)
    sent = {**headers, "Host": parts.netloc.rpartition("@")[2].encode("idna").decode()}
    if parts.scheme == "https" and not door.tls:
        sent["X-Forwarded-Proto"] = "https"
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    with closing(http.client.HTTPConnection(door.address, door.port)) as connection:
        connection.sock = _secure(stream, parts.hostname, door) if door.tls else stream
        connection.request("GET", quote(target, safe="%/?&=+,:;@!$'()*~"), headers=sent)
        response = connection.getresponse()
        body = response.read(_MOST_BYTES).decode(errors="replace")
    log.debug("GET %s at %s:%d: %d", shown(url), door.address, door.port, response.status)
    received = {name.lower(): value for name, value in response.getheaders()}
    cookies = tuple(cookie.partition(";")[0] for cookie in response.headers.get_all("set-cookie", []))
    return Answer(shown(url), response.status, received, body, cookies)


def _secure(stream: socket.socket, name: str | None, door: Door) -> socket.socket:
    if not door.is_local:
        return ssl.create_default_context().wrap_socket(stream, server_hostname=name)
    # We are talking to ourselves, and an origin's certificate is often one that only a CDN trusts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(stream, server_hostname=name)
