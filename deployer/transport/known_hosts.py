"""The known_hosts format of sshd(8)."""

import base64
import fnmatch
import hmac
from dataclasses import dataclass

AUTHORITY = "@cert-authority"
REVOKED = "@revoked"


@dataclass(frozen=True)
class Entry:
    marker: str  # "", AUTHORITY or REVOKED
    hosts: str
    kind: str
    key: str
    source: str
    line: int

    @property
    def is_plain(self) -> bool:
        return not self.marker and not set(self.hosts) & set("*?!")

    def names(self, host: str) -> bool:
        if self.hosts.startswith("|1|"):
            salt, _, digest = self.hosts[3:].partition("|")
            return hmac.digest(_decode(salt), host.encode(), "sha1") == _decode(digest)
        # Brackets belong to [host]:port, and are no character class.
        patterns = self.hosts.lower().replace("[", "[[]").split(",")
        hits = [pattern for pattern in patterns if _matches(pattern.removeprefix("!"), host)]
        return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def parse(text: str, source: str) -> list[Entry]:
    """The entries, without the lines that ssh also passes over."""
    entries = []
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0] in (AUTHORITY, REVOKED) else ""
        # A key starts with its own type, after four bytes of length.
        if len(words) >= 3 and words[0][0] not in "#@" and _decode(words[2]).startswith(words[1].encode(), 4):
            entries.append(Entry(marker, words[0], words[1], words[2], source, number))
    return entries


def _matches(pattern: str, host: str) -> bool:
    if "*" in pattern or "?" in pattern:
        return fnmatch.fnmatchcase(host, pattern)
    return pattern.replace("[[]", "[") == host  # Compiling each name of a long file would be slow.


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""
