"""Whether a host's key is the one we expect."""

import shlex
import subprocess
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm

from deployer.agent.failure import Failure
from deployer.ssh import environment
from deployer.ssh.certificates import SUFFIX, HostCertificate, is_certificate, plain_key
from deployer.ssh.environment import KNOWN_HOSTS
from deployer.ssh.known_hosts import AUTHORITY, REVOKED, Entry, fingerprint, key_text, key_type, parse
from deployer.ssh.settings import Settings

_SHOW_FINGERPRINTS = "`for key in /etc/ssh/ssh_host_*.pub; do ssh-keygen -lf $key; done` on the server's console"


class Trust:
    """What known_hosts and the environment say about one host."""

    def __init__(self, host: Settings, timeout: float) -> None:
        self._host = host
        self._timeout = timeout
        self._pins = _pins(host)
        paths = host.files("userknownhostsfile") + host.files("globalknownhostsfile")
        saved = [entry for path in paths for entry in parse(_read(host, path), str(path))]
        names = {host.known_as, host.key_name}
        self._revoked = [e for e in self._pins + saved if e.marker == REVOKED and any(map(e.names, names))]
        pinned = any(entry.marker != REVOKED and any(map(entry.names, names)) for entry in self._pins)
        entries = [entry for entry in (self._pins if pinned else saved) if entry.marker != REVOKED]
        self._own = [entry for entry in entries if entry.names(host.known_as)]
        # As in ssh, an authority without a port serves every port, and a key serves a port that has none of its own.
        has_key = any(not entry.marker for entry in self._own)
        self._trusted = self._own + [e for e in entries if (e.marker or not has_key) and e.names(host.key_name)]

    def preferred(self, algorithms: list[str]) -> list[str]:
        """The host key algorithms, with those that we can check first."""
        has_authority = any(entry.marker == AUTHORITY for entry in self._trusted)
        types = {key_type(entry.key) for entry in self._trusted if not entry.marker}

        def checkable(name: str) -> bool:
            if name.endswith(SUFFIX):
                return has_authority
            return ("ssh-rsa" if name.startswith("rsa-") else name) in types

        return sorted(algorithms, key=lambda name: (not checkable(name), name.endswith(SUFFIX) != checkable(name)))

    def check(self, offered: bytes) -> None:
        key, certificate = plain_key(offered), _certificate(offered)
        self._refuse_revoked([offered, key, *([certificate.authority] if certificate else [])])
        if self._trusts("", key):
            return
        host = self._host
        if certificate and self._trusts(AUTHORITY, certificate.authority):
            if fault := certificate.fault(host.key_name, host.get("casignaturealgorithms").split(",")):
                raise Failure(
                    f"{host.label}: the host certificate {fault}.",
                    f"Check this machine's clock, then sign the host key anew: ssh-keygen -s CA -h -I ID "
                    f"-n {host.key_name} KEY.pub",
                )
            return
        if expected := [entry for entry in self._own if not entry.marker]:
            raise self._changed(key, expected[0])
        checking, files = host.get("stricthostkeychecking"), host.files("userknownhostsfile")
        if checking not in ("accept-new", "no", "false") or not files or self._pins or host.get("knownhostscommand"):
            raise self._unknown(key)
        try:
            self._remember(key, files[0])
        except OSError as error:
            if checking == "accept-new":  # which would otherwise accept any key, every time
                raise Failure(
                    f"{host.label}: cannot save the new host key in {files[0]}: {error.strerror}.",
                    f"Make the file writable, or add this line to {KNOWN_HOSTS}: {self._line(key)}",
                ) from None

    def _trusts(self, marker: str, key: bytes) -> bool:
        return any(entry.marker == marker and entry.key == key for entry in self._trusted)

    def _refuse_revoked(self, keys: list[bytes]) -> None:
        places = [f"{entry.source}, line {entry.line}" for entry in self._revoked if entry.key in keys]
        places += [str(path) for path in self._host.files("revokedhostkeys") if self._lists(path, keys)]
        if places:
            raise Failure(
                f"{self._host.label}: the host key, or the authority that signed it, is revoked ({places[0]}).",
                "Give the server a new host key, and add that to your known hosts.",
            )

    def _lists(self, path: Path, keys: list[bytes]) -> bool:
        """Whether a RevokedHostKeys file, plain or a KRL, holds one of the keys."""
        text = _read(self._host, path, required=True)
        if not text.startswith("SSHKRL"):
            return any(key_text(key).split()[1] in text for key in keys)
        query = ["ssh-keygen", "-Q", "-f", str(path), "/dev/stdin"]
        line, env = key_text(keys[0]).encode(), environment.without_secrets()
        return subprocess.run(query, input=line, capture_output=True, env=env, timeout=self._timeout).returncode != 0

    def _changed(self, key: bytes, expected: Entry) -> Failure:
        host = self._host
        if expected.source == KNOWN_HOSTS:
            step = f"replace the host's line in {KNOWN_HOSTS} with: {self._line(key)}"
        else:
            forget = shlex.join(["ssh-keygen", "-R", host.known_as, "-f", expected.source])
            step = f"run `{forget}`, then `{host.command}` and accept the key."
        return Failure(
            f"{host.label}: the host key has changed. It is {fingerprint(key)}, "
            f"which is not the key in {expected.source}, line {expected.line}.",
            f"Either the server was rebuilt or someone is posing as it. If {_SHOW_FINGERPRINTS} shows this key, {step}",
        )

    def _unknown(self, key: bytes) -> Failure:
        host = self._host
        step = f"add this line to {KNOWN_HOSTS}: {self._line(key)}"
        return Failure(
            f"{host.label}: the host key is not known ({key_type(key)} {fingerprint(key)}).",
            f"If {_SHOW_FINGERPRINTS} shows this key, "
            + (step if self._pins else f"run `{host.command}` once and accept it. In CI, {step}"),
        )

    def _line(self, key: bytes) -> str:
        return f"{self._host.known_as} {key_text(key)}"

    def _remember(self, key: bytes, path: Path) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        start = "" if _read(self._host, path)[-1:] in ("", "\n") else "\n"
        with path.open("a") as file:
            file.write(f"{start}{self._line(key)}\n")


def _certificate(offered: bytes) -> HostCertificate | None:
    try:
        return HostCertificate(offered) if is_certificate(offered) else None
    except (ValueError, UnsupportedAlgorithm):
        return None  # it vouches for nothing, so its key must be known by itself


def _pins(host: Settings) -> list[Entry]:
    text = environment.pasted(KNOWN_HOSTS)
    entries = parse(text, KNOWN_HOSTS)
    lines = {number for number, line in enumerate(text.splitlines(), 1) if line and not line.startswith("#")}
    unread = lines - {entry.line for entry in entries}
    if unread or (text and not entries):
        raise Failure(
            f"{host.label}: line {min(unread, default=1)} of {KNOWN_HOSTS} is not a known_hosts entry.",
            f"Each line is `HOST TYPE KEY`, as `ssh-keyscan -p {host.port} {host.hostname}` prints it.",
        )
    return entries


def _read(host: Settings, path: Path, required: bool = False) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError as error:
        if not required and isinstance(error, FileNotFoundError | NotADirectoryError):
            return ""
        raise Failure(
            f"{host.label}: cannot read {path}: {error.strerror}.",
            "Make it readable, or take it out of the ssh config.",
        ) from None
