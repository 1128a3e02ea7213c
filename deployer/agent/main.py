"""The agent's entry point: read one request, run it, and send the result."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import sys
import traceback

from . import commands, cuts, wire
from .context import Context
from .failure import Failure

USUAL_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


class _ToClient(logging.Handler):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.link.emit("log", text=cuts.ending(self._context.redact(record.getMessage()), cuts.MOST_LOGGED))


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main() -> None:
    # A handler, unlike SIG_IGN, is not passed on to the programs that we start.
    signal.signal(signal.SIGHUP, lambda *_: None)
    # The account's own settings must not decide whether the web server can read a release.
    os.umask(0o022)
    os.chdir("/")
    os.environ["PATH"] = f"{os.environ.get('PATH') or USUAL_PATH}:{USUAL_PATH}"

    request, _ = wire.decode(sys.stdin.buffer.read)
    context = Context(request, sys.stdin.buffer.read, _write)
    commands.log.addHandler(_ToClient(context))
    commands.log.setLevel(logging.DEBUG)
    commands.should_abandon = lambda: not context.fleet.committed and bool(context.fleet.trouble())
    context.link.start()
    try:
        module, function = request["operation"].split(":")
        operation = getattr(importlib.import_module(f"deployer.agent.{module}"), function)
        result = operation(context, **request["arguments"])
    except Exception as error:
        commands.log.debug("%s", traceback.format_exc())
        result = {"problem": context.describe(Failure.of(error)), "lost": context.fleet.committed}
    context.link.emit("result", result=result)
    context.link.flush()
    try:
        context.close()
    finally:
        os._exit(0)  # The listening thread holds stdin, which a normal exit would wait for.
