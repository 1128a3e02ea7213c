"""Running the user's own command in the live release."""

from __future__ import annotations

import codecs
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial
from typing import IO, Sequence

from ...protocol import cuts, hiding, programs
from ...protocol.events import Output
from ...protocol.execute import Exit, RunArtisan, RunScript, Screen
from ..context import Context
from ..terminal import PseudoTerminal
from . import answers


@answers(RunArtisan)
def artisan(context: Context, request: RunArtisan) -> Exit:
    is_migration = any(word.startswith("migrate") for word in request.words)
    argv = [context.php, "artisan", *([] if request.screen else ["--no-interaction"]), *request.words]
    return _run(context, argv, request.screen, may_hang_up=not is_migration)


@answers(RunScript)
def shell(context: Context, request: RunScript) -> Exit:
    return _run(context, [*programs.STRICT_SHELL, request.script], None, may_hang_up=True)


def _run(context: Context, argv: Sequence[str], screen: Screen | None, may_hang_up: bool) -> Exit:
    live = context.live()
    env = {**os.environ, "PHP": context.php, "DEPLOY_PATH": context.site.root, "DEPLOY_RELEASE": live}
    start = partial(subprocess.Popen, argv, cwd=context.site.release(live), start_new_session=True)

    def has_hung_up() -> bool:
        """As when a terminal closes."""
        if context.link.lost and may_hang_up:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGHUP)
            return True
        return False

    if screen:
        terminal = PseudoTerminal(context, screen, may_interrupt=may_hang_up)
        tty, env = terminal.theirs, {**env, "TERM": screen.term}
        child = start(env=env, stdin=tty, stdout=tty, stderr=tty, preexec_fn=terminal.take_control)
        terminal.relay(lambda: child.poll() is None and not has_hung_up())
    else:
        child = start(env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        pipes = {"stdout": child.stdout, "stderr": child.stderr}
        relays = [threading.Thread(target=_relay, args=(context, *pipe), daemon=True) for pipe in pipes.items()]
        for relay in relays:
            relay.start()
        while (child.poll() is None or any(relay.is_alive() for relay in relays)) and not has_hung_up():
            time.sleep(0.02)
    code = child.returncode or 0
    return Exit(live, code if code >= 0 else 128 - code)


def _relay(context: Context, stream: str, pipe: IO[bytes]) -> None:
    """By whole lines, so that no secret is cut in two before it is hidden."""
    decoder, unsent = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def send(text: str) -> None:
        if text:
            context.link.emit(Output(stream, text))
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
