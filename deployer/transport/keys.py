"""Private keys, in memory."""

import os
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from deployer.protocol.failure import Failure
from deployer.transport import environment, prompt
from deployer.transport.environment import KEY, PASSPHRASE

Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


def from_environment(label: str) -> Key:
    return load(f"{label}: {KEY}", environment.pasted(KEY), prompt.passphrases(f"Passphrase for {KEY}: ", os.isatty(0)))


def load(name: str, text: str, passphrases: Iterable[bytes]) -> Key:
    """The passphrases are drawn only if the key needs one."""
    try:
        return _parse(text, None)
    except (ValueError, UnsupportedAlgorithm):
        fix = "Give an Ed25519, ECDSA or RSA key, from its -----BEGIN line to its -----END line."
        raise Failure(f"{name} is not a whole private key.", fix) from None
    except TypeError:
        problem = "needs a passphrase"
    for passphrase in filter(None, passphrases):
        try:
            return _parse(text, passphrase)
        except (ValueError, InvalidTag, UnsupportedAlgorithm):
            problem = "does not open with the passphrase"
    raise Failure(f"{name} {problem}.", f"Set {PASSPHRASE} to the key's passphrase.")


def written(key: Key, passphrase: bytes = b"") -> str:
    """In OpenSSH's format. The passphrase must be long and random, for it is not stretched."""
    locking = PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1)
    encryption = locking.build(passphrase) if passphrase else NoEncryption()
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, encryption).decode()


def _parse(text: str, passphrase: bytes | None) -> Key:
    read = serialization.load_ssh_private_key if "BEGIN OPENSSH" in text else serialization.load_pem_private_key
    # Testing the primes of the user's own RSA key would take longer than the login.
    key = read(text.encode(), passphrase, unsafe_skip_rsa_key_validation=True)
    if not isinstance(key, Key):
        raise UnsupportedAlgorithm(type(key).__name__)
    return key
