"""An instance is one `octane:start` with its server: where it listens, and whether it is busy."""

from __future__ import annotations

import ipaddress
import os
import re
from contextlib import suppress
from typing import NamedTuple

from ....protocol.cuts import read_text
from ...processes import kinds
from ...processes.census import Observation, Worker
from ...processes.kinds import Invocation
from ...processes.procfs import Process
from ...processes.slots import Slot
from ...site.paths import Site
from .. import beacon

SWOOLE, ROADRUNNER, FRANKENPHP = "swoole", "roadrunner", "frankenphp"


class Instance(NamedTuple):
    name: str
    port: int
    host: str  # Empty unless it listens on one address that is not the loopback.
    is_https: bool
    kind: str
    slot: Slot | None
    worker: Worker | None  # None while it is down.
    server: Process | None


def find(site: Site, observation: Observation) -> list[Instance]:
    workers = [worker for worker in observation.workers if worker.kind is kinds.OCTANE]
    vacant = [
        slot
        for slot in observation.slots
        if slot.kind is kinds.OCTANE and slot.wanted and not any(worker.slot is slot for worker in workers)
    ]
    config = settings(site.link) if workers or vacant else {}

    def instance(invocation: Invocation, slot: Slot | None, worker: Worker | None) -> Instance:
        def option(name: str) -> str:
            return invocation.options.get(name) or config.get(name, "").strip("'")

        children = [each for each in observation.table.values() if worker and each.parent == worker.process.pid]
        server = min(children, key=lambda child: child.ticks, default=None)
        port = int(option("port")) if option("port").isdigit() else 8000
        name = slot.name if slot else f"Octane on port {port}"
        kind = _kind_of(server) if server else option("server")
        if server and kind != ROADRUNNER:  # A variable or a Caddyfile may have named another.
            ports = _ports_of(server) - {int(invocation.number("admin-port", port - 8000 + 2019))}
            port = port if port in ports else min(ports, default=port)
        is_https = port == 443 or "https" in invocation.options or "'ssl' => true" in config.get("swoole", "")
        return Instance(name, port, _address(option("host")), is_https, kind, slot, worker, server)

    found = [instance(worker.invocation, worker.slot, worker) for worker in workers]
    found += [instance(slot.launch.invocation, slot, None) for slot in vacant if slot.launch.invocation]
    return sorted(found, key=lambda each: each.name)


def _kind_of(server: Process) -> str:
    words = " ".join(server.argv)
    return ROADRUNNER if "server.command=" in words else FRANKENPHP if "frankenphp run" in words else SWOOLE


def _address(host: str) -> str:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if not (address.is_unspecified or host == "127.0.0.1"):
            return f"[{host}]" if address.version == 6 else host
    return ""


def settings(release: str) -> dict[str, str]:
    """config('octane'), each value as var_export() wrote it into the cached config."""
    section = re.search(r"(?ms)^  'octane' => \n  array \(\n(.*?)^  \),$", beacon.cached_config(release))
    entries = re.split(r"(?m)^    '(\w+)' => ", section[1])[1:] if section else []
    return {key: value.strip().rstrip(",") for key, value in zip(entries[::2], entries[1::2])}


def is_listening(port: int) -> bool:
    return bool(re.search(rf"(?m)^ *\d+: \w+:{port:04X} \S+ 0A ", _sockets()))


def has_connections(port: int) -> bool:
    """Established, or about to be."""
    return bool(re.search(rf"(?m)^ *\d+: \w+:{port:04X} \S+ 0[13] ", _sockets()))


def descriptors(server: Process | None) -> list[str]:
    """Empty for another account's process."""
    with suppress(OSError):
        return [f"/proc/{server.pid}/fd/{name}" for name in os.listdir(f"/proc/{server.pid}/fd")] if server else []
    return []


def _ports_of(server: Process) -> set[int]:
    own = set()
    for path in descriptors(server):
        with suppress(OSError):
            own.add(os.readlink(path))
    listening = re.findall(r"(?m)^ *\d+: \w+:(\w+) \S+ 0A(?: +\S+){5} +(\d+) ", _sockets())
    return {int(port, 16) for port, inode in listening if f"socket:[{inode}]" in own}


def _sockets() -> str:
    table = ""
    for name in ("tcp6", "tcp"):
        with suppress(FileNotFoundError), open(f"/proc/net/{name}") as file:
            table += file.read()
    return table


def state_file(site: Site) -> str:
    """What the app, started with no variable of its own, keeps of its server."""
    path = settings(site.link).get("state_file", "").strip("'")
    return read_text(path or f"{site.link}/storage/logs/octane-server-state.json")
