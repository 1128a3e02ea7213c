"""The variables that carry a key and known hosts in CI."""

import os

KEY = "DEPLOYER_SSH_KEY"
PASSPHRASE = "DEPLOYER_SSH_KEY_PASSPHRASE"
KNOWN_HOSTS = "DEPLOYER_KNOWN_HOSTS"


def pasted(name: str) -> str:
    """A variable's lines without what pasting adds: a BOM, quotes, indents, CRLF or a written-out \\n."""
    text = os.environ.get(name, "").strip("\ufeff \t\r\n'\"").replace("\\r", "").replace("\\n", "\n")
    return "".join(line.strip() + "\n" for line in text.splitlines())


def passphrase() -> bytes:
    return os.fsencode(os.environ.get(PASSPHRASE, "").rstrip("\r\n"))


def without_secrets() -> dict[str, str]:
    """The environment for a child process."""
    return {name: value for name, value in os.environ.items() if name not in (KEY, PASSPHRASE, KNOWN_HOSTS)}
