"""Carries the client's Redis commands to the app's Redis servers.

The socket is opened here, so it needs no port forwarding, trusts the server's own certificate authorities, and the
password never leaves the server.
"""

from __future__ import annotations

import os
import re
import socket
from typing import TYPE_CHECKING

from ...protocol import cuts
from ...protocol.failure import Failure
from ...protocol.queues import Message

if TYPE_CHECKING:
    from ..context import Context

_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 15
_servers: dict[str, Redis] = {}


def _command(*words: object) -> bytes:
    encoded = [str(word).encode() for word in words]
    return b"*%d\r\n" % len(encoded) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in encoded)


class Redis:
    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self.address: str = settings["socket"] or f"{settings['host']}:{settings['port']}"
        self._socket: socket.socket | None = None
        self._end = os.urandom(16).hex()

    def identity(self) -> str:
        """The same on every host that uses these keys, by whatever address it reaches them."""
        run = re.search(rb"run_id:(\w+)", self.exchange(_command("INFO", "server")))
        is_local = self._settings["socket"] or self._settings["host"] in ("127.0.0.1", "localhost", "::1")
        server = run[1].decode() if run else f"{os.uname().nodename if is_local else ''}/{self.address}"
        return f"redis:{server}/{self._settings['database']}/{self._settings['prefix']}"

    def exchange(self, commands: bytes) -> bytes:
        """All the replies. The answer to a closing PING shows where they end."""
        end, replies = f"$32\r\n{self._end}\r\n".encode(), bytearray()
        try:
            self._socket = self._socket or self._log_in(self._connect())
            self._socket.sendall(commands + _command("PING", self._end))
            while not replies.endswith(end):
                replies += _receive(self._socket)
        except OSError as error:
            self._socket = None
            fix = "Check that Redis is running, and its settings in .env."
            raise Failure(f"Redis at {self.address}: {error.strerror or error}.", fix) from None
        return bytes(replies[: -len(end)])

    def _connect(self) -> socket.socket:
        settings = self._settings
        if settings["socket"]:
            local = socket.socket(socket.AF_UNIX)
            local.settimeout(_CONNECT_SECONDS)
            local.connect(settings["socket"])
            return local
        # A host name as text would load the IDNA tables.
        plain = socket.create_connection((settings["host"].encode(), settings["port"]), _CONNECT_SECONDS)
        if settings["tls"] is None:
            return plain
        import ssl

        tls = settings["tls"]
        trust = ssl.create_default_context(cafile=tls.get("cafile"), capath=tls.get("capath"))
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Accept what PHP accepts.
        verifies = tls.get("verify_peer", True) and not tls.get("allow_self_signed")
        trust.check_hostname = bool(verifies and tls.get("verify_peer_name", True))
        trust.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
        if tls.get("local_cert"):
            trust.load_cert_chain(tls["local_cert"], tls.get("local_pk"), tls.get("passphrase", ""))
        return trust.wrap_socket(plain, server_hostname=tls.get("peer_name") or settings["host"])

    def _log_in(self, connected: socket.socket) -> socket.socket:
        credentials, database = self._settings["credentials"], self._settings["database"]
        steps = [("AUTH", *credentials) if credentials else (), ("SELECT", database) if database else (), ("PING",)]
        connected.settimeout(_ANSWER_SECONDS)
        for words in filter(None, steps):
            connected.sendall(_command(*words))
            reply = _receive(connected)
            while not reply.endswith(b"\r\n"):
                reply += _receive(connected)
            if not reply.startswith(b"+"):
                raise ConnectionError(cuts.beginning(reply[1:].decode(errors="replace").strip().rstrip("."), 200))
        return connected


def _receive(connected: socket.socket) -> bytes:
    chunk = connected.recv(1 << 18)
    if not chunk:
        raise ConnectionError("it closed the connection")
    return chunk


def introduce(context: Context, settings: Message) -> Message:
    """Connect, and describe the server as the client may know it."""
    context.secrets += [word for word in settings["credentials"][-1:] if word not in context.secrets]
    if settings["name"] not in _servers or _servers[settings["name"]]._settings != settings:
        _servers[settings["name"]] = Redis(settings)
    found = {"redis": settings["name"], "prefix": settings["prefix"]}
    try:
        return {**found, "id": _servers[settings["name"]].identity()}
    except Failure as failure:
        return {**found, "id": "", "error": failure.message}


def exchange(_: Context, redis: str, commands: str) -> str:
    return _servers[redis].exchange(commands.encode("latin-1")).decode("latin-1")
