"""Running commands as root for `units --install`."""

from __future__ import annotations

import os

from ...protocol import programs
from ...protocol.cuts import tail
from ...protocol.failure import Failure
from .. import commands

# Where a rule spares sudo the password, that line is still unread, and must not reach the command.
_END = "end-of-password"
_SKIP_PASSWORD = f'while read -r line && [ "$line" != {_END} ]; do :; done; exec "$@"'


class Root:
    _password: str | None = None

    def reach(self, password: str | None) -> bool:
        """False if another password may help."""
        self._password = password
        # With nothing behind it: sudo would take each further line for another try, which may lock the account.
        tried = commands.run([*self._sudo(), "sh", "-c", ":"], env={"LC_ALL": "C"}, stdin=self._password_line())
        if tried.code == programs.NOT_FOUND or any(words in tried.output for words in ("sudoers", "not allowed")):
            fix = "Use a stage whose hosts log in as root, or copy the files that `invoke units` prints."
            raise Failure("--install needs root, and this account may not use sudo for it.", fix, tail(tried.output))
        return tried.ok

    def attempt(self, *argv: str, stdin: str = "", timeout: float = 60) -> programs.Result:
        if self._password is None:
            return commands.run([*self._sudo(), *argv], stdin=stdin.encode(), timeout=timeout)
        given = self._password_line() + f"{_END}\n{stdin}".encode()
        return commands.run([*self._sudo(), "sh", "-c", _SKIP_PASSWORD, "sh", *argv], stdin=given, timeout=timeout)

    def run(self, *argv: str, stdin: str = "", timeout: float = 60) -> str:
        return programs.require(self.attempt(*argv, stdin=stdin, timeout=timeout), " ".join(argv[:3]))

    def output(self, script: str, *arguments: str) -> str:
        # sudo may have a warning of its own, as when the host's name does not resolve.
        shown = self.attempt("sh", "-c", f'printf "\\001"; {script}', "sh", *arguments)
        return (shown.output if shown.ok else programs.require(shown, f"Reading {arguments[0]}")).partition("\x01")[2]

    def read(self, path: str) -> str:
        return self.output('test ! -f "$1" || cat -- "$1"', path)

    def _sudo(self) -> list[str]:
        if not os.geteuid():
            return []
        return ["sudo", "-n"] if self._password is None else ["sudo", "-S", "-k", "-p", ""]

    def _password_line(self) -> bytes:
        return b"" if self._password is None else f"{self._password}\n".encode(errors="surrogateescape")
