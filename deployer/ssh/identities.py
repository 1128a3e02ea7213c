"""The keys to offer a host, likeliest first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from deployer.agent.failure import Failure
from deployer.ssh import environment, key_agent, prompt
from deployer.ssh.certificates import is_certificate, plain_key
from deployer.ssh.known_hosts import decode, fingerprint, key_type
from deployer.ssh.private_keys import Unusable, private_key
from deployer.ssh.settings import Settings


@dataclass(frozen=True)
class Identity:
    name: str
    public: bytes  # a key or a certificate
    sign: Callable[[bytes, str], bytes]
    # Signing may bother the user, so it is worth a round trip to ask whether the host takes this key.
    ask_first: bool


class Keyring:
    def __init__(self, host: Settings, timeout: float) -> None:
        self._host = host
        self._timeout = timeout
        self._may_ask = prompt.possible(host)
        self._certificates = [_public(host.path(name)) for name in host.every("certificatefile")]
        self.problems: list[str] = []

    def __iter__(self) -> Iterator[Identity]:
        """Lazy, so that an agent is not asked and a file is not unlocked unless the keys before it fail."""
        seen = set()
        for identity in self._identities():
            certified = [
                replace(identity, name=f"the certificate of {identity.name}", public=certificate)
                for certificate in self._certificates
                if is_certificate(certificate) and plain_key(certificate) == identity.public
            ]
            for candidate in (*certified, identity):
                if candidate.public not in seen:
                    seen.add(candidate.public)
                    yield candidate

    def _identities(self) -> Iterator[Identity]:
        yield from self._from_environment()
        names = self._host.every("identityfile")
        are_defaults = {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"} <= set(names)
        paths = [self._host.path(name) for name in names]
        # An identity file may itself be a certificate, as Vault's instructions have it.
        self._certificates += [_public(Path(f"{path}{end}")) for path in paths for end in ("", "-cert.pub")]
        publics = {path: _public_of(path) for path in paths}
        wanted = {*publics.values(), *map(plain_key, self._certificates)}
        agent = sorted(self._from_agent(), key=lambda identity: not is_certificate(identity.public))
        for identity in agent:
            if plain_key(identity.public) in wanted:
                needs_touch = key_type(identity.public).startswith("sk-")
                yield replace(identity, ask_first=identity.ask_first and needs_touch)
        others = [] if self._host.enabled("identitiesonly") else agent
        in_agent = {identity.public for identity in agent}
        files = [path for path in paths if publics[path] not in in_agent and (not are_defaults or _read(path))]
        # A file that the config names beats the agent's other keys, unless it would cost a question.
        early = [path for path in files if not are_defaults and not private_key(str(path), _read(path)).encrypted]
        for path in early:
            yield from self._from_file(path, publics[path])
        yield from others
        for path in files:
            if path not in early:
                yield from self._from_file(path, publics[path])

    def _from_environment(self) -> Iterator[Identity]:
        if not (text := environment.pasted(environment.KEY)):
            return
        key = private_key(environment.KEY, text)
        try:
            key.unlock(self._may_ask)
        except Unusable as reason:
            raise Failure(
                f"{self._host.label}: {environment.KEY} {reason}.",
                f"Set {environment.KEY} to the contents of the private key's file (not its path, nor the .pub file), "
                f"and {environment.PASSPHRASE} to its passphrase if it has one.",
            ) from None
        yield Identity(environment.KEY, key.public, partial(key.sign, False), ask_first=False)

    def _from_agent(self) -> list[Identity]:
        path = self._host.agent
        try:
            keys = key_agent.list_keys(path, self._timeout) if path else {}
        except OSError as error:
            self.problems.append(f"The agent at {path} does not answer ({error.strerror or error})")
            return []
        return [
            Identity(f"agent key {comment or fingerprint(key)}", key, partial(_agent_sign, path, key), len(keys) > 1)
            for key, comment in keys.items()
        ]

    def _from_file(self, path: Path, public: bytes) -> Iterator[Identity]:
        if not (text := _read(path)):
            self.problems.append(f"{path} is missing or cannot be read")
        elif _public(path):
            if not is_certificate(public):
                self.problems.append(f"{path} is a public key, and no agent holds its private key")
        else:
            key = private_key(str(path), text)
            try:
                if not (key.encrypted and public):
                    key.unlock(self._may_ask)
            except Unusable as reason:
                self.problems.append(f"{path} {reason}")
            else:
                yield Identity(str(path), key.public or public, partial(key.sign, self._may_ask), key.encrypted)


def _agent_sign(path: str, key: bytes, data: bytes, algorithm: str) -> bytes:
    try:
        return key_agent.sign(path, key, data, algorithm)
    except OSError as error:
        raise Unusable(f"was not allowed to sign ({error.strerror or error})") from None


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""


def _public(path: Path) -> bytes:
    """The key in a .pub file, or nothing."""
    words = _read(path).split()
    return key if len(words) > 1 and key_type(key := decode(words[1])) == words[0] else b""


def _public_of(path: Path) -> bytes:
    return _public(path) or private_key(str(path), _read(path)).public or _public(Path(f"{path}.pub"))
