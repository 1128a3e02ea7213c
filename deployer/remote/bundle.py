"""The agent as one compressed program, and the command that runs it."""

import json
import re
import zlib
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# Parts that only their own operations need.
_OPTIONAL = ("queues", "extras/credentials", "extras/env", "extras/execute", "extras/survey")

# They load while the payload is still on its way.
_EARLY_IMPORTS = "zlib,json,logging,subprocess,dataclasses,typing,socket,hashlib,configparser,pkgutil"

_COMMENT = re.compile(r"""\n *#.*|  # [^"'\n]*(?=\n)""")
_INDENT = re.compile(r"\n +")


def lean(source: str) -> str:
    """Python without what only a reader needs, which is a fifth of the payload. Every line keeps its number.

    It relies on our formatting, to be quick. A test holds every module's syntax tree to the original's.
    """
    parts = source.split('"""')
    for index in range(1, len(parts), 2):
        is_docstring = not parts[index - 1] or parts[index - 1].rstrip(" ").endswith(":\n")
        parts[index] = "\n" * parts[index].count("\n") if is_docstring else parts[index]
    for index in range(0, len(parts), 2):
        parts[index] = _COMMENT.sub(lambda found: "\n" * (found[0][0] == "\n"), parts[index])
        parts[index] = _INDENT.sub(lambda found: found[0][: len(found[0]) // 4 + 1], parts[index])
    return '"""'.join(parts)


def _read(path: Path) -> str:
    return lean(path.read_text("utf-8")) if path.suffix == ".py" else path.read_text("utf-8")


def payload(operation: str) -> bytes:
    paths = sorted(path for path in (_PACKAGE / "agent").rglob("*") if path.suffix in (".py", ".php"))
    unneeded = tuple(part for part in _OPTIONAL if not operation.replace(".", "/").startswith(part))
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): _read(path)
        for path in paths
        if not path.relative_to(_PACKAGE / "agent").as_posix().startswith(unneeded)
    }
    loader = _read(_PACKAGE / "remote/loader.py")
    return zlib.compress(f"{loader}\nstart({json.dumps(files, ensure_ascii=False)})".encode(), 6)


def command(python: str, size: int) -> str:
    """Every login shell reads this alike: it has no quote within the quotes, no backslash and no `!`."""
    check = "import sys;sys.version_info>=(3,8) or sys.exit(38)"
    code = f"{check};import {_EARLY_IMPORTS};exec(zlib.decompress(sys.stdin.buffer.read({size})))"
    return f"exec {python} -I -S -X utf8 -c '{code}' artisan-deployer"
