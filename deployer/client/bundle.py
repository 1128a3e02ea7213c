"""The agent as one compressed program, and the command that runs it."""

import json
import zlib
from pathlib import Path
from typing import Any

from deployer.protocol.calls import Request

_PACKAGE = Path(__file__).parent.parent
_SHIPPED = ("agent", "protocol")
# Parts that only the requests of one module of protocol/ need.
_OPTIONAL = {
    "queues": ("agent/operations/queues", "agent/queues/", "agent/php/queues/", "protocol/queues/"),
    "env": ("agent/operations/env", "agent/site/env_swap"),
    "plan": ("agent/operations/plan", "agent/operations/needs/", "protocol/needs"),
    "restart": ("agent/operations/restart", "agent/processes/renewal"),
    "dump": ("agent/operations/dump",),
    "execute": ("agent/operations/execute", "agent/terminal"),
}

# They load while the payload is still on its way.
_EARLY_IMPORTS = "zlib,json,logging,subprocess,dataclasses,typing,socket,hashlib,configparser,pkgutil"


def payload(first: Request[Any]) -> bytes:
    paths = sorted(path for side in _SHIPPED for path in (_PACKAGE / side).rglob("*") if path.suffix in (".py", ".php"))
    wanted = type(first).__module__.split(".")[2]
    unneeded = tuple(part for module, parts in _OPTIONAL.items() for part in parts if module != wanted)
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_text("utf-8")
        for path in paths
        if not path.relative_to(_PACKAGE).as_posix().startswith(unneeded)
    }
    loader = (_PACKAGE / "client/loader.py").read_text("utf-8")
    return zlib.compress(f"{loader}\nstart({json.dumps(files, ensure_ascii=False)})".encode(), 6)


def command(python: str, size: int) -> str:
    """Every login shell reads this alike: it has no quote within the quotes, no backslash and no `!`."""
    check = "import sys;sys.version_info>=(3,8) or sys.exit(38)"
    code = f"{check};import {_EARLY_IMPORTS};exec(zlib.decompress(sys.stdin.buffer.read({size})))"
    return f"exec {python} -I -S -X utf8 -c '{code}' artisan-deployer"
