"""The agent's side of a queue task: it answers the client's calls until the client leaves."""

from __future__ import annotations

import importlib
import traceback
from contextlib import suppress
from typing import Any

from ..commands import log
from ..context import Context
from ..failure import Failure
from ..link import CutOff
from ..wire import Message

# Only prose is redacted: a queue's name or a lock's key must survive a secret that happens to be part of it.
_PROSE = ("error", "exception", "log", "text")


def serve(context: Context, first: Message) -> Message:
    """The first call comes with the request, which saves a round trip."""
    context.fleet.retreat()  # Another host's trouble is no reason to stop answering.
    call = first
    with suppress(CutOff):
        while True:
            context.link.send(_answer(context, call))
            call, _ = context.link.receive()
    return {}


def ask_app(context: Context, question: str, seconds: float = 60, **arguments: Any) -> Any:
    """Put a question to the live release: "failed:list" is the closure `list` in php/failed.php."""
    return context.app(context.live()).ask(f"queues/php/{question}", seconds, **arguments)


def _answer(context: Context, call: Message) -> Message:
    module, function = call["name"].split(":")
    try:
        value = getattr(importlib.import_module(f"{__package__}.{module}"), function)(context, **call["arguments"])
        return {"value": _redacted(context, value)}
    except Exception as error:
        log.debug("%s", traceback.format_exc())
        return {"problem": context.describe(Failure.of(error))}


def _redacted(context: Context, value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _redacted(context, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(context, item, key) for item in value]
    return context.redact(value) if key in _PROSE and isinstance(value, str) else value
