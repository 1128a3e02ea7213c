"""What each of our stored files must look like to be believed."""

from __future__ import annotations

import re
from typing import Any

_YEAR_3000 = 32_503_680_000
_TEXT_OR_NONE = (str, None)


def _is_moment(value: Any) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < _YEAR_3000


def _matching(pattern: str) -> object:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value)


def _is_switch(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and _is_moment(value[0]) and isinstance(value[1], str)


RELEASE = {
    "id": _matching("[^/\0]+"),
    "status": _matching("unfinished|failed|interrupted|passed|unproven|inherited|unknown"),
    "commit": _TEXT_OR_NONE,
    "author": str,
    "subject": str,
    "committed_at": (int, float, None),
    "by": str,
    "created_at": _is_moment,
    "rolled_back": bool,
    "ours": bool,
    "migrations": {str: _TEXT_OR_NONE},
    "copy_of": _TEXT_OR_NONE,
}
FILES = {
    "history": {"releases": [RELEASE], "switches": [_is_switch], "inherited_links": {str: str}},
    "journal": {"action": str, "by": str, "began": _is_moment, "step": str, "release": _TEXT_OR_NONE},
    "freeze": {"by": str, "at": _is_moment, "reason": str},
    "beacon": {"secret": _matching("[0-9a-f]{64}")},
    "pushed": {"values": {str: str}},
    "accepted": {"settings": str, "live": _TEXT_OR_NONE},
}
