"""OpenSSH certificates."""

import time

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from paramiko import Message

from deployer.ssh.known_hosts import decode, key_text, key_type, matches

SUFFIX = "-cert-v01@openssh.com"
# How many fields hold the public key, by the start of its type's name.
_KEY_FIELDS = {"ssh-ed25519": 1, "ssh-rsa": 2, "ecdsa-": 2, "sk-ssh-": 2, "sk-ecdsa-": 3, "ssh-dss": 4}


def is_certificate(key: bytes) -> bool:
    return key_type(key).endswith(SUFFIX)


def plain_key(key: bytes) -> bytes:
    """The key that a certificate is for; any other key as it is."""
    if not is_certificate(key):
        return key
    fields, plain = Message(key), Message()
    name = fields.get_text().removesuffix(SUFFIX)
    fields.get_binary()  # the nonce
    plain.add_string(name + "@openssh.com" if name.startswith("sk-") else name)
    for _ in range(next((count for start, count in _KEY_FIELDS.items() if name.startswith(start)), 0)):
        plain.add_string(fields.get_binary())
    return plain.asbytes()


def public_blob(key: serialization.SSHPublicKeyTypes) -> bytes:
    return decode(
        key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).split()[1].decode()
    )


class HostCertificate:
    """Raises ValueError or UnsupportedAlgorithm for one that cannot be read."""

    def __init__(self, blob: bytes) -> None:
        loaded = serialization.load_ssh_public_identity(key_text(blob).encode())
        if not isinstance(loaded, serialization.SSHCertificate):
            raise ValueError("not a certificate")
        self._fields = loaded
        self.authority = public_blob(loaded.signature_key())
        # The signature is all that follows the authority's key.
        self._algorithm = key_type(blob.rpartition(self.authority)[2][4:])

    def fault(self, host: str, algorithms: list[str]) -> str:
        """Why it does not vouch for this host, or "" when it does."""
        fields = self._fields
        try:
            fields.verify_cert_signature()
        except (InvalidSignature, ValueError):
            return "has a false signature"
        principals = [name.decode(errors="replace") for name in fields.valid_principals]
        if self._algorithm not in algorithms:
            return f"is signed with {self._algorithm}, which CASignatureAlgorithms does not allow"
        if fields.type != serialization.SSHCertificateType.HOST:
            return "is a user certificate"
        if time.time() < fields.valid_after:
            return "is not valid yet"
        if time.time() >= fields.valid_before:
            return "has expired"
        if principals and not any(matches(name, host) for name in principals):
            return f"is for {', '.join(map(repr, principals))}, not {host!r}"
        if fields.critical_options:
            return "has critical options, which no host certificate may have"
        return ""
