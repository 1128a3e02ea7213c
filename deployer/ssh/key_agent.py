"""A client for ssh-agent at any socket; Paramiko's knows only SSH_AUTH_SOCK and waits for ever."""

import socket
from contextlib import suppress

from paramiko import Channel, Message, SSHException

# An agent may wait for a touch or a click before it signs.
APPROVAL_TIMEOUT = 60
_LIST, _LISTED, _SIGN, _SIGNED = b"\x0b", b"\x0c", b"\x0d", b"\x0e"
_EXTENSION = b"\x1b"
_MAX_MESSAGE = 256 * 1024


def list_keys(path: str, timeout: float) -> dict[bytes, str]:
    """Each public key or certificate, with its comment."""
    reply = _ask(path, _LIST, _LISTED, timeout)
    pairs = [(reply.get_binary(), reply.get_binary()) for _ in range(reply.get_int())]
    return {key: comment.decode(errors="replace") for key, comment in pairs}


def sign(path: str, key: bytes, data: bytes, algorithm: str) -> bytes:
    flags = {"rsa-sha2-256": 2, "rsa-sha2-512": 4}.get(algorithm, 0)
    request = Message().add_bytes(_SIGN).add_string(key).add_string(data).add_int(flags)
    return _ask(path, request.asbytes(), _SIGNED, APPROVAL_TIMEOUT).get_binary()


def serve(path: str, proof: bytes, channel: Channel) -> None:
    """Answer a server's requests on a forwarded agent channel until it closes."""
    with suppress(OSError, EOFError, SSHException), channel, socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(APPROVAL_TIMEOUT)
        agent.connect(path)
        # Tell the agent which server is asking, or it grants all that it would grant the user. Not every agent cares.
        binding = Message().add_bytes(_EXTENSION).add_string("session-bind@openssh.com").add_bytes(proof)
        _send(agent, binding.add_boolean(True).asbytes())
        _receive(agent)
        while True:
            _send(agent, _receive(channel))
            _send(channel, _receive(agent))


def _ask(path: str, request: bytes, expected: bytes, timeout: float) -> Message:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(timeout)
        agent.connect(path)
        _send(agent, request)
        reply = _receive(agent)
    if reply[:1] != expected:
        raise OSError("the agent refused")
    return Message(reply[1:])


def _send(peer: socket.socket | Channel, message: bytes) -> None:
    peer.sendall(len(message).to_bytes(4) + message)


def _receive(peer: socket.socket | Channel) -> bytes:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if size > _MAX_MESSAGE or not (more := peer.recv(size - len(data))):
                raise OSError("the agent hung up")
            data += more
        return data

    return exactly(int.from_bytes(exactly(4)))
