"""A host as users write it."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from deployer.protocol.failure import Failure

_HOST = r"[\w.%+][\w.%+-]*"
_IPV6 = r"[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?"
_ADDRESS = re.compile(rf"(?:\[({_HOST}|{_IPV6})\]|({_HOST}))(?::([0-9]{{1,5}}))?|({_IPV6})")
# A ProxyCommand or Match exec puts the user's name into a shell command.
_USER = re.compile(r"\w[\w.@+\\-]*(?<!\\)")


@dataclass(frozen=True)
class Destination:
    host: str
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Destination":
        rest = text.strip()
        is_url = rest.startswith("ssh://")
        user, at, address = (rest[6:].removesuffix("/") if is_url else rest).rpartition("@")
        user = unquote(user) if is_url else user
        found = _ADDRESS.fullmatch(address)
        if not found or (at and not _USER.fullmatch(user)) or not 0 < int(found[3] or 22) < 65536:
            shown = re.sub(r"(?<=\w):(?!//).*@", ":***@", text)
            raise Failure(
                f"{shown!r} is not an SSH destination.",
                "Write host, user@host, user@host:2222, [::1]:2222 or ssh://user@host:2222. "
                "Put other options in your ssh config.",
            )
        return cls(found[1] or found[2] or found[4], user or None, int(found[3]) if found[3] else None)

    def arguments(self) -> list[str]:
        """What `ssh` takes for this destination."""
        return [*(["-l", self.user] if self.user else []), *(["-p", str(self.port)] if self.port else []), self.host]
