"""The agent's entry point: answer the client's calls until it leaves."""

from __future__ import annotations

import importlib
import logging
import os
import queue
import select
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any

from ..protocol import cuts, programs, wire
from ..protocol.calls import Answer, Hello, Request
from ..protocol.events import Log
from ..protocol.failure import Failure
from . import commands, operations
from .context import Context

USUAL_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_USUALLY_NEEDED = (".processes.proof", ".web.health", ".operations.releasing", ".run", ".sequence")


class _ToClient(logging.Handler):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.link.emit(Log(cuts.ending(self._context.redact(record.getMessage()), cuts.MOST_LOGGED)))


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _next_request(context: Context) -> Request[Any] | None:
    while not context.link.lost:
        with suppress(queue.Empty):
            return context.calls.get(timeout=0.02).request
    return None


def _answer(context: Context, request: Request[Any]) -> Answer:
    try:
        return Answer(operations.answer(context, request))
    except Exception as error:
        programs.log.debug("%s", traceback.format_exc())
        return Answer(None, context.describe(Failure.of(error)), may_have_switched=context.fleet.committed)


def main() -> None:
    # A handler, unlike SIG_IGN, is not passed on to the programs that we start.
    signal.signal(signal.SIGHUP, lambda *_: None)
    # The account's own settings must not decide whether the web server can read a release.
    os.umask(0o022)
    os.chdir("/")
    sys.setswitchinterval(0.001)  # A step would wait five times as long behind work in the background.
    os.environ["PATH"] = f"{os.environ.get('PATH') or USUAL_PATH}:{USUAL_PATH}"

    for name in _USUALLY_NEEDED:
        if not select.select([sys.stdin], [], [], 0)[0]:  # The client's first words take a round trip.
            importlib.import_module(name, __package__)
    try:
        hello, _ = wire.decode(sys.stdin.buffer.read)
    except EOFError:  # The client logged in ahead of time, and then had nothing to ask.
        return
    assert isinstance(hello, Hello)
    context = Context(hello, sys.stdin.buffer.read, _write)
    programs.log.addHandler(_ToClient(context))
    programs.log.setLevel(logging.DEBUG)
    commands.should_abandon = lambda: not context.fleet.committed and bool(context.fleet.trouble())
    context.link.start_listening()
    context.link.start_speaking()
    while request := _next_request(context):
        context.link.emit(_answer(context, request))
        if request.is_joint:
            break
    context.link.flush()
    try:
        context.close()
    finally:
        os._exit(0)  # The listening thread holds stdin, which a normal exit would wait for.
