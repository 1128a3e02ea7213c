"""The parts of a Paramiko login that are ours: the host key check, the algorithms, and the keys to offer."""

import io
import os
import socket
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paramiko import PKey, Transport

from deployer.protocol.failure import Failure
from deployer.transport import environment, keys, prompt
from deployer.transport.trust import Trust

_ALGORITHMS = {"ciphers": "ciphers", "digests": "macs", "kex": "kexalgorithms", "key_types": "hostkeyalgorithms"}


class Login(paramiko.MissingHostKeyPolicy):
    """Paramiko is told of no known key, so that it asks about each. This is also its auth strategy."""

    def __init__(self, trust: Trust) -> None:
        self._trust, self._hop = trust, trust.hop
        self._notes: list[str] = []

    def make_transport(self, link: Any, **options: Any) -> Transport:
        if isinstance(link, socket.socket) and link.family != socket.AF_UNIX:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = Transport(link, **options)
        offer = transport.get_security_options()
        for attribute, option in _ALGORITHMS.items():
            # A list that starts with + - or ^ is one that no `ssh -G` has resolved.
            if (allowed := self._hop.get(option))[:1].isalnum():
                names = [name + older for name in allowed.split(",") for older in ("", "@libssh.org")]
                setattr(offer, attribute, [name for name in getattr(offer, attribute) if name in names])
        known = {entry.kind for entry in self._trust.keys}
        offer.key_types = sorted(offer.key_types, key=lambda name: ("ssh-rsa" if "rsa" in name else name) not in known)
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: PKey) -> None:
        trust, text = self._trust, f"{key.get_name()} {key.get_base64()}"
        if not any(entry.key == key.get_base64() for entry in trust.keys) and not trust.accept_new(text):
            raise trust.refusal(text, f"The server's key is {key.fingerprint}.")

    def authenticate(self, transport: Transport) -> None:
        user = self._hop.get("user")
        with closing(paramiko.Agent()) as agent:
            for name, key in self._keys(agent):
                try:
                    wanted = transport.auth_publickey(user, key)
                    if "keyboard-interactive" in wanted:
                        wanted = transport.auth_interactive(user, self._no_answers)
                except paramiko.SSHException as error:
                    self._notes.append(f"{name}: {error}")
                else:
                    self._notes.append(f"{name}: the server also wants {', '.join(wanted)}")
                if transport.is_authenticated():
                    return
                if not transport.is_active():
                    break
        fix = "Check the user name, and that your key is in its authorized_keys."
        raise Failure(f"{self._hop.label}: cannot log in as {user}.", fix, "\n".join(self._notes) or "There is no key.")

    def _no_answers(self, title: str, instructions: str, questions: list[tuple[str, bool]]) -> list[str]:
        """Passes a second step that asks nothing, as when PAM exempts the account."""
        if questions:
            raise paramiko.SSHException(f'the server asks {questions[0][0]!r}, which needs ssh.transport = "openssh"')
        return []

    def _keys(self, agent: paramiko.Agent) -> Iterator[tuple[str, PKey]]:
        hop = self._hop
        if environment.pasted(environment.KEY):
            yield environment.KEY, _for_paramiko(keys.from_environment(hop.label))
        files = [hop.path(name) for name in hop.every("identityfile")]
        halves = {file if file.suffix == ".pub" else file.with_name(f"{file.name}.pub") for file in files}
        named = "".join(half.read_text(errors="replace") for half in halves if half.is_file())
        for held in sorted(agent.get_keys(), key=lambda key: key.get_base64() not in named):
            if held.get_base64() in named or not hop.enabled("identitiesonly"):
                yield f"The agent's {held.fingerprint}", held
        for file in filter(os.path.isfile, files):
            passphrases = prompt.passphrases(f"Passphrase for {file}: ", os.isatty(0) and not hop.enabled("batchmode"))
            try:
                key = _for_paramiko(keys.load(str(file), file.read_text(errors="replace"), passphrases))
            except (Failure, OSError) as error:
                self._notes.append(str(error))
            else:
                yield str(file), key


def _for_paramiko(key: keys.Key) -> PKey:
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    return paramiko.Ed25519Key.from_private_key(io.StringIO(keys.written(key)))
