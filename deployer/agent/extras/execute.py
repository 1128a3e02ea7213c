"""Running the user's own command in the live release."""

from __future__ import annotations

import codecs
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, Sequence

from .. import commands, cuts, hiding
from ..context import Context
from ..wire import Message


def artisan(context: Context, words: Sequence[str]) -> Message:
    is_migration = any(word.startswith("migrate") for word in words)
    return _stream(context, [context.php, "artisan", "--no-interaction", *words], may_hang_up=not is_migration)


def shell(context: Context, script: str) -> Message:
    return _stream(context, [*commands.STRICT_SHELL, script], may_hang_up=True)


def _stream(context: Context, argv: Sequence[str], may_hang_up: bool) -> Message:
    live = context.live()
    child = subprocess.Popen(
        argv,
        cwd=context.site.release(live),
        env={**os.environ, "PHP": context.php, "DEPLOY_PATH": context.site.root, "DEPLOY_RELEASE": live},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    pipes = {"stdout": child.stdout, "stderr": child.stderr}
    relays = [threading.Thread(target=_relay, args=(context, *pipe), daemon=True) for pipe in pipes.items()]
    for relay in relays:
        relay.start()
    while child.poll() is None or any(relay.is_alive() for relay in relays):
        if context.link.lost and may_hang_up:  # As when a terminal closes.
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGHUP)
            break
        time.sleep(0.02)
    code = child.returncode or 0
    return {"release": live, "code": code if code >= 0 else 128 - code}


def _relay(context: Context, stream: str, pipe: IO[bytes]) -> None:
    """By whole lines, so that no secret is cut in two before it is hidden."""
    decoder, unsent = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def send(text: str) -> None:
        if text:
            context.link.emit("output", stream=stream, text=text)
            context.link.flush()

    while chunk := os.read(pipe.fileno(), 1 << 16):
        lines, newline, rest = decoder.decode(chunk).rpartition("\n")
        if newline:
            send(context.redact(unsent + lines + newline))
            unsent = ""
        unsent += rest
        if len(unsent) > cuts.MOST_KEPT:  # What may be the start of a secret waits for the rest of it.
            hidden = context.redact(unsent)
            end = len(hidden) - hiding.begun(hidden, context.all_secrets)
            send(hidden[:end])
            unsent = hidden[end:]
    send(context.redact(unsent + decoder.decode(b"", final=True)))
