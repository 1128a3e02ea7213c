"""What both transports give, and the failures that they share."""

from typing import Protocol

from deployer.protocol.failure import Failure

# sshd's default LoginGraceTime: an answer, a touch or an approval that comes later is of no use.
PERSON_SECONDS = 120


class Stream(Protocol):
    """A command's input and output. Once it is closed or lost, reads give b"" and writes raise OSError or EOFError."""

    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def settimeout(self, seconds: float | None, /) -> None: ...

    def complaints(self) -> str:
        """What was written to stderr."""

    def exit_status(self) -> int | None:
        """None if the command does not end within a second."""

    def close(self) -> None:
        """Does not wait for the network."""


class Dropped(Failure):
    """The server hung up before it greeted us, as sshd does past its MaxStartups."""

    def __init__(self, label: str, detail: str = "") -> None:
        fix = "Check that sshd listens there. It also does this when busy (MaxStartups), or blocking your address."
        super().__init__(f"{label}: the server hung up without an SSH greeting.", fix, detail)
