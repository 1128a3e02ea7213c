"""The agent as one program, and the command that runs it."""

import hashlib
import os
import zlib
from functools import cache

from deployer.client.loader import CACHE, PROGRAM_FILE

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_SHIPPED = ("agent", "protocol")
# The server's first words. One more byte follows: whether it has the program already.
GREETING = b"\0artisan-deployer"
# Every login shell reads this alike: it has no quote, no backslash, no `!` and no line break.
_BOOTSTRAP = (
    "import sys",
    "sys.version_info>=(3,8) or sys.exit(38)",
    "import hashlib,io,os,zlib",
    "path,digest,name=map(os.path.expanduser,sys.argv[1:])",
    "program=io.FileIO(path).readall() if os.path.isfile(path) and os.access(path,os.R_OK) else bytes()",
    "is_kept=hashlib.sha256(program).hexdigest()==digest",
    "os.write(1,bytes(1)+name.encode()+bytes([is_kept]))",
    "read=sys.stdin.buffer.read",
    "program=program if is_kept else zlib.decompress(read(int(read(8) or sys.exit())))",
    "exec(program[:program.index(0)])",
)


@cache
def program() -> bytes:
    """The loader, then each file's name and text, with a zero byte between them."""
    parts = [_read("client/loader.py") + b"start(program, is_kept)"]
    for side in _SHIPPED:
        for directory, _, names in sorted(os.walk(f"{_PACKAGE}/{side}")):
            paths = (f"{directory[len(_PACKAGE) + 1 :]}/{name}" for name in sorted(names))
            for path in (path for path in paths if path.endswith((".py", ".php"))):
                parts += [f"deployer/{path}".encode(), _read(path)]
    return b"\0".join(parts)


def _read(path: str) -> bytes:
    with open(f"{_PACKAGE}/{path}", "rb", buffering=0) as file:
        return file.readall()


@cache
def payload() -> bytes:
    """For a server that does not have this very program."""
    packed = zlib.compress(program(), 3)
    return b"%08d" % len(packed) + packed


@cache
def command(python: str) -> str:
    arguments = f"'{CACHE}/{PROGRAM_FILE}' {hashlib.sha256(program()).hexdigest()} artisan-deployer"
    return f"exec {python} -I -S -X utf8 -c '{';'.join(_BOOTSTRAP)}' {arguments}"
