"""Runs first on the server: makes the agent importable from memory, and starts it. Python 3.8, standard library."""

from __future__ import annotations

import gc
import hashlib
import marshal
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

READY = b"\0artisan-deployer agent\0"
CACHE, PROGRAM_FILE = "~/.cache/artisan-deployer/agent", "program"
_ROOM_TO_SPARE = 1 << 27


class Cache:
    """Keeps the agent and its compiled code. A digest guards each file, so only the client's own source ever runs."""

    def __init__(self, directory: str) -> None:
        self._directory: int | None = None
        with suppress(OSError):
            os.makedirs(directory, 0o700, exist_ok=True)
            opened = os.open(directory, os.O_RDONLY)
            found, disk = os.fstat(opened), os.fstatvfs(opened)
            if found.st_uid == os.geteuid() and not found.st_mode & 0o077:
                self._directory, self._has_room = opened, disk.f_bavail * disk.f_frsize > _ROOM_TO_SPARE

    def compile(self, source: bytes, path: str) -> CodeType:
        def sealed(code: bytes) -> bytes:
            return hashlib.sha256(sys.version.encode() + source + code).digest() + code

        name = path.replace("/", ".") + "c"
        with suppress(OSError), open(name, "rb", opener=self._open) as file:
            kept = file.read()
            if kept == sealed(kept[32:]):
                return marshal.loads(kept[32:])  # type: ignore[no-any-return]
        code = compile(source, path, "exec", dont_inherit=True)
        self.keep(name, sealed(marshal.dumps(code)))
        return code

    def keep(self, name: str, content: bytes) -> None:
        with suppress(OSError), open(name, "wb", opener=self._open) as file:
            file.write(content)

    def _open(self, name: str, flags: int) -> int:
        if self._directory is None or (flags & os.O_CREAT and not self._has_room):
            raise PermissionError
        return os.open(name, flags, 0o600, dir_fd=self._directory)


class MemoryImporter:
    def __init__(self, files: dict[str, bytes], cache: Cache) -> None:
        self._files, self._cache = {"deployer/__init__.py": b"", **files}, cache

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        path = next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self._files), None)
        if not path:
            return None
        spec = ModuleSpec(name, self, origin=path, is_package=path.endswith("__init__.py"))  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__file__ or ""
        exec(self._cache.compile(self._files[path], path), vars(module))

    def get_data(self, path: str) -> bytes:
        return self._files[path]


def start(program: bytes, is_kept: bool) -> None:
    gc.set_threshold(100_000)  # Imports and lists of files make many objects and little garbage.
    cache, parts = Cache(os.path.expanduser(CACHE)), program.split(b"\0")
    if not is_kept:
        cache.keep(PROGRAM_FILE, program)
    sys.meta_path.insert(0, MemoryImporter(dict(zip(map(bytes.decode, parts[1::2]), parts[2::2])), cache))
    main = __import__("deployer.agent.main", fromlist=["main"]).main
    os.write(1, READY)
    main()
