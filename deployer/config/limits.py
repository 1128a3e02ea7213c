"""How large deploy.toml may be. Far beyond these, reading it would take minutes or overflow the stack."""

import re
from typing import Any

from deployer.protocol.failure import Failure

LARGEST_FILE = 1 << 20
_DEEPEST = 20
_MOST_VALUES = 5000
_MOST_STAGES = 100
_FIX = "Check that it is the right file."
# The parser's time and memory grow with the square of a dotted key's length. No text has so many parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){64}""")


def too_deep(name: str) -> Failure:
    return Failure(f"{name} is nested more than {_DEEPEST} levels deep.", _FIX)


def too_long_a_number(name: str) -> Failure:
    return Failure(f"{name} has a whole number of more than 64 bits.", _FIX)


def check_size(name: str, content: bytes) -> None:
    if len(content) > LARGEST_FILE:
        raise Failure(f"{name} is larger than 1 MB.", _FIX)


def check_keys(name: str, text: str) -> None:
    if _LONG_KEY.search(text):
        raise too_deep(name)


def check_values(name: str, settings: dict[str, Any]) -> None:
    found: list[tuple[object, int]] = [(settings, 0)]
    for value, depth in found:
        if depth > _DEEPEST:
            raise too_deep(name)
        if isinstance(value, int) and value.bit_length() > 64:
            raise too_long_a_number(name)
        if isinstance(value, dict | list):
            found += [(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]
        if len(found) > _MOST_VALUES + 1:
            raise Failure(f"{name} has more than {_MOST_VALUES:,} values.", _FIX)
    if isinstance(settings.get("stages"), dict) and len(settings["stages"]) > _MOST_STAGES:
        raise Failure(f"{name} has more than {_MOST_STAGES} stages.", _FIX)
