"""The agent's side of a queue task: it answers the client's calls until the client leaves."""

from __future__ import annotations

import importlib
import json
from typing import Any

from ...protocol.queues import CallByName
from ..context import Context
from . import answers

# Only prose is redacted: a queue's name or a lock's key must survive a secret that happens to be part of it.
_PROSE = ("error", "exception", "log", "text")


def ask_app(context: Context, question: str, seconds: float = 60, **arguments: Any) -> Any:
    """Put a question to the live release: "failed:list" is the closure `list` in php/failed.php."""
    return context.app(context.live()).ask(f"queues/php/{question}", seconds, **arguments)


@answers(CallByName)
def call_by_name(context: Context, request: CallByName) -> Any:
    module, function = request.name.split(":")
    found = (
        ask_app if module == "desk" else getattr(importlib.import_module(f"deployer.agent.queues.{module}"), function)
    )
    return json.loads(json.dumps(_redacted(context, found(context, **request.arguments)), default=vars))


def _redacted(context: Context, value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _redacted(context, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(context, item, key) for item in value]
    return context.redact(value) if key in _PROSE and isinstance(value, str) else value
