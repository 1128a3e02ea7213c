"""Small files that either side keeps: replacing one whole, and telling whether one can be believed."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any


def replace_file(path: str, content: bytes, mode: int) -> None:
    """Readers see the old content or the new, also after a power cut."""
    staged = f"{path}.next"
    try:
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fdatasync(file.fileno())
        os.rename(staged, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


def fits(value: Any, shape: Any) -> bool:
    """A tuple is a choice, `[shape]` a list and `{str: shape}` a mapping. A missing field counts as None."""
    if isinstance(shape, tuple):
        return any(fits(value, choice) for choice in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    if isinstance(shape, dict) and not isinstance(value, dict):
        return False
    if isinstance(shape, dict):
        fields = dict.fromkeys(value, shape[str]) if str in shape else shape
        return all(fits(value.get(name), field) for name, field in fields.items())
    if isinstance(shape, type):
        return isinstance(value, shape)
    return value is None if shape is None else bool(shape(value))
