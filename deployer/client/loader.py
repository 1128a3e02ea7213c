"""Runs first on the server: makes the agent importable from memory, and starts it. Python 3.8, standard library."""

from __future__ import annotations

import gc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

READY = b"\0artisan-deployer agent\0"


class MemoryImporter:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = {"deployer/__init__.py": "", **files}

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
        exec(compile(self._files[path], path, "exec", dont_inherit=True), vars(module))

    def get_data(self, path: str) -> bytes:
        return self._files[path].encode()


def start(files: dict[str, str]) -> None:
    gc.set_threshold(100_000)  # Imports and lists of files make many objects and little garbage.
    sys.meta_path.insert(0, MemoryImporter(files))
    # Whatever the account's shell printed comes before this.
    sys.stdout.buffer.write(READY)
    sys.stdout.buffer.flush()
    __import__("deployer.agent.main", fromlist=["main"]).main()
