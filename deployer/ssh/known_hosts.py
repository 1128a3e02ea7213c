"""The known_hosts format of sshd(8)."""

import base64
import hashlib
import hmac
import re
from dataclasses import dataclass

AUTHORITY = "@cert-authority"
REVOKED = "@revoked"


@dataclass(frozen=True)
class Entry:
    marker: str  # "", AUTHORITY or REVOKED
    hosts: str
    key: bytes
    source: str
    line: int

    def names(self, host: str) -> bool:
        if self.hosts.startswith("|1|"):
            salt, _, digest = self.hosts[3:].partition("|")
            return hmac.digest(decode(salt), host.encode(), "sha1") == decode(digest)
        patterns = self.hosts.lower().split(",")
        hits = [pattern for pattern in patterns if matches(pattern.removeprefix("!"), host)]
        return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def parse(text: str, source: str) -> list[Entry]:
    """The entries, without the lines that ssh also passes over."""
    entries = []
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        words = line.split()
        marker = words.pop(0) if words and words[0] in (AUTHORITY, REVOKED) else ""
        if len(words) >= 3 and words[0][0] not in "#@" and key_type(key := decode(words[2])) == words[1]:
            entries.append(Entry(marker, words[0], key, source, number))
    return entries


def matches(pattern: str, host: str) -> bool:
    """Only * and ? are special: brackets belong to [host]:port."""
    if "*" not in pattern and "?" not in pattern:
        return pattern == host
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), host))


def decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""


def key_type(key: bytes) -> str:
    return key[4 : 4 + int.from_bytes(key[:4])].decode("ascii", "replace")


def key_text(key: bytes) -> str:
    return f"{key_type(key)} {base64.b64encode(key).decode()}"


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")
