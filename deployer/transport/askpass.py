"""Brings the questions of an `ssh` that has no terminal to ours, as its SSH_ASKPASS program."""

import re
import shlex
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deployer.transport import prompt

# With no answer it ends ssh, which would otherwise send empty passwords until the account is locked.
_PROGRAM = """
import os, signal, socket, sys
ssh, client = os.getppid(), socket.socket(socket.AF_UNIX)
try:
    client.connect(sys.argv[1])
    client.sendall(os.fsencode(f"{ssh} {os.environ.get('SSH_ASKPASS_PROMPT', '')} {sys.argv[2]}"))
    client.shutdown(socket.SHUT_WR)
    answer = client.makefile("rb").read()
except OSError:
    answer = b""
os.write(1, answer) if answer else os.kill(ssh, signal.SIGTERM)
"""


class Askpass:
    def __init__(self, directory: Path, answers: dict[str, bytes], may_ask: bool, marks_server_questions: bool) -> None:
        self._answers = answers  # for the questions that hold these texts
        self.unanswered = ""
        self.last_asked = 0.0  # infinite while a question is open
        self._may_ask, self._marks_server_questions = may_ask, marks_server_questions
        self._passphrases: dict[tuple[str, str], Iterator[bytes]] = {}
        self._address, program = str(directory / "socket"), directory / "askpass"
        program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-ISc", _PROGRAM, self._address])} "$1"\n')
        program.chmod(0o700)
        self.variables = {"SSH_ASKPASS": str(program), "SSH_ASKPASS_REQUIRE": "force"}
        self._listener = socket.create_server(self._address, family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        with socket.socket(socket.AF_UNIX) as waker:  # Closing the listener would not end its `accept`.
            waker.connect(self._address)

    def _serve(self) -> None:
        with self._listener:
            while True:
                with self._listener.accept()[0] as asker, asker.makefile("rb") as request:
                    if not (text := request.read().decode(errors="replace")):
                        return
                    self.last_asked = float("inf")
                    answer = self._answer(*text.split(" ", 2))
                    self.last_asked = time.monotonic()
                    with suppress(BrokenPipeError):  # ssh has gone, and its exit says why.
                        asker.sendall(b"" if answer is None else answer + b"\n")

    def _answer(self, pid: str, kind: str, question: str) -> bytes | None:
        if kind == "none":  # Such as: touch your security key.
            print(question, file=sys.stderr, flush=True)
            return b""
        if ours := [answer for text, answer in self._answers.items() if text in question]:
            return ours[0]
        # Where a server could word its own question like this, it must not be given a passphrase unasked.
        if self._marks_server_questions and re.fullmatch("Enter passphrase for key '.*': ", question):
            tries = self._passphrases.setdefault((pid, question), prompt.passphrases(question, self._may_ask))
            if not (passphrase := next(tries, b"")):  # ssh goes on to its next key.
                self.unanswered = question
            return passphrase
        answer = prompt.ask(question) if self._may_ask else None
        if answer is None:
            self.unanswered = question
        return answer
