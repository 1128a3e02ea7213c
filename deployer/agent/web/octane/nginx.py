"""What nginx does when one of the servers behind it is gone for a moment."""

from __future__ import annotations

import re
from typing import NamedTuple

# nginx's default, which also outlasts the usual checks of other proxies.
_FAIL_TIMEOUT = 10
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


class Upstream(NamedTuple):
    is_alone: bool  # Nothing takes its requests while it is gone.
    shunned_seconds: float  # For so long after a refused connection, it gets no requests.


def upstream(text: str, port: int) -> Upstream:
    """For a port that the text does not name, we assume some proxy with fail-over."""
    is_alone, pauses = bool(re.search(rf"\bproxy_pass\s+[\"']?https?://[^\s/;]+:{port}(?!\d)", text)), []
    for block in re.findall(r"\bupstream\s+\S+\s*\{([^}]*)\}", text):
        servers = [words for words in map(str.split, block.split(";")) if words[:1] == ["server"]]
        servers = [words for words in servers if len(words) > 1 and "down" not in words]
        for words in (words for words in servers if words[1].endswith(f":{port}")):
            is_alone |= len(servers) == 1
            given = re.search(r"fail_timeout=(\d+)([smh]?)", " ".join(words))
            seconds = int(given[1]) * _UNITS[given[2]] if given else _FAIL_TIMEOUT
            pauses.append(0 if "max_fails=0" in words else seconds)
    return Upstream(is_alone, max(pauses, default=_FAIL_TIMEOUT))
