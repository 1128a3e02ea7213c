"""Private keys: reading, unlocking and signing."""

import re
import threading
from collections.abc import Iterator

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko import ECDSAKey, Message, RSAKey

from deployer.ssh import environment, prompt
from deployer.ssh.certificates import public_blob
from deployer.ssh.known_hosts import decode

_Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
_OPENSSH = b"openssh-key-v1\0"


class Unusable(Exception):
    """Why a key cannot be used, worded to follow its name."""


class PrivateKey:
    """One key for all hosts, so that its passphrase is asked for once."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._text = text
        self._lock = threading.Lock()
        self._key: _Key | None = None
        self._asked = False
        self._wrong: set[bytes] = set()  # each try is slow by design, and every host would repeat it
        # OpenSSH's own format shows the public key without the passphrase.
        armoured = re.search(r"BEGIN OPENSSH PRIVATE KEY-----([^-]*)-----END", text)
        self._is_openssh = bool(armoured)
        if armoured:
            header = Message(decode("".join(armoured[1].split())).removeprefix(_OPENSSH))
            cipher, _kdf, _options = (header.get_binary() for _ in range(3))
            header.get_int()  # how many keys
            self.public, self.encrypted = header.get_binary(), cipher not in (b"none", b"")
        else:
            self.public, self.encrypted = b"", "ENCRYPTED" in text

    def unlock(self, may_ask: bool) -> _Key:
        with self._lock:
            if self._key is None:
                self._key = self._decrypt(may_ask) if self.encrypted else self._load(None)
                self.public = public_blob(self._key.public_key())
            return self._key

    def sign(self, may_ask: bool, data: bytes, algorithm: str) -> bytes:
        key = self.unlock(may_ask)
        if isinstance(key, rsa.RSAPrivateKey):
            return RSAKey(key=key).sign_ssh_data(data, algorithm).asbytes()
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return ECDSAKey(vals=(key, key.public_key())).sign_ssh_data(data).asbytes()
        return Message().add_string(algorithm).add_string(key.sign(data)).asbytes()

    def _decrypt(self, may_ask: bool) -> _Key:
        reason = f"needs a passphrase: set {environment.PASSPHRASE}, or load the key with ssh-add"
        for passphrase, source in self._passphrases(may_ask):
            if passphrase not in self._wrong:
                try:
                    return self._load(passphrase)
                except ValueError:
                    self._wrong.add(passphrase)
            reason = f"does not open with {source}"
        raise Unusable(reason)

    def _passphrases(self, may_ask: bool) -> Iterator[tuple[bytes, str]]:
        if given := environment.passphrase():
            yield given, f"the passphrase in {environment.PASSPHRASE}"
        if may_ask and not self._asked:
            self._asked = True
            for _ in range(3):
                if not (typed := prompt.ask(f"Passphrase for {self._name}: ")):
                    return
                yield typed, "the passphrase that you typed"

    def _load(self, passphrase: bytes | None) -> _Key:
        load = serialization.load_ssh_private_key if self._is_openssh else serialization.load_pem_private_key
        try:
            # Testing the primes of the user's own RSA key would take longer than the login.
            key = load(self._text.encode(), passphrase, unsafe_skip_rsa_key_validation=True)
        except UnsupportedAlgorithm:
            key = None
        except (ValueError, TypeError, InvalidTag):
            if passphrase:
                raise ValueError("wrong passphrase") from None
            raise Unusable("is not a whole private key, from its -----BEGIN line to its -----END line") from None
        if not isinstance(key, _Key):
            raise Unusable("is of a kind that works only through an agent: load it with ssh-add")
        return key


_keys: dict[str, PrivateKey] = {}


def private_key(name: str, text: str) -> PrivateKey:
    return _keys.setdefault(text, PrivateKey(name, text))
