"""The beacon: the lines of php/prologue.php that name a release to whoever has the site's secret."""

from __future__ import annotations

import base64
import glob
import hashlib
import json
import os
import re
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Iterable, Iterator, Mapping, Sequence

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ..app import php_source
from ..php import edge
from ..site.paths import CONFIG_CACHE
from ..site.state import State

STAND_IN_PREFIX = "deployer-beacon-"


@dataclass
class Signal:
    release: str
    script: str
    pid: int
    writable: bool
    preloaded: str = ""  # A script of another release that PHP has preloaded.


def secret(state: State, create: bool = False) -> str:
    try:
        stored = state.read("beacon")
    except PermissionError:
        return ""
    if not stored and create:
        stored = {"secret": os.urandom(32).hex()}
        state.write("beacon", stored, 0o600)
    return str(stored["secret"]) if stored else ""


def source(token: str, depth: int = 2) -> str:
    """Without a token, the beacon answers nobody."""
    digest = token and hashlib.sha256(token.encode()).hexdigest()
    return php_source("php/prologue").replace("__HASH__", digest).replace("__DEPTH__", str(depth))


def added_to(cached: bytes, token: str) -> bytes:
    """A cached config, with our lines first."""
    upkeep = php_source("php/upkeep").replace("<?php", "", 1)
    return (source(token) + upkeep).encode() + cached.replace(b"<?php", b"", 1)


def is_in(release: str) -> bool:
    return bool(re.search(r"hash_equals\('\w+', hash\('sha256', \$_SERVER\['HTTP_X_DEPLOYER", cached_config(release)))


def cached_config(release: str) -> str:
    return read_text(os.path.join(release, CONFIG_CACHE), 1 << 24)


def read(headers: Mapping[str, str]) -> Signal | None:
    sent = headers.get("x-deployer-beacon")
    try:
        signal: Signal | None = edge.typed("Signal", json.loads(base64.b64decode(sent)), globals()) if sent else None
    except (TypeError, ValueError):
        fix = "Have the web server pass it on unchanged."
        raise Failure("The site's X-Deployer-Beacon header cannot be read.", fix) from None
    return signal


def request(token: str, forget: Sequence[str] | None) -> dict[str, str]:
    headers = {"X-Deployer-Token": token, "Cache-Control": "no-cache"}
    if forget is not None:
        headers["X-Deployer-Forget"] = base64.b64encode(json.dumps(forget).encode()).decode()
    return headers


@contextmanager
def stand_in(releases: Iterable[str], token: str) -> Iterator[str]:
    """For releases without a beacon: the same lines as a script in public/, for the length of one check."""
    name = f"{STAND_IN_PREFIX}{os.urandom(16).hex()}.php"
    paths = [os.path.join(release, "public", name) for release in releases]
    try:
        for path in paths:
            with suppress(OSError), open(path, "w") as script:
                script.write(source(token, 1))
        yield f"/{name}"
    finally:
        for path in paths:
            with suppress(OSError):
                os.unlink(path)


def remove_stand_ins(releases: Iterable[str]) -> None:
    """Those of an agent that was killed during its check."""
    for release in releases:
        for path in glob.glob(f"{glob.escape(release)}/public/{STAND_IN_PREFIX}*.php"):
            os.unlink(path)
