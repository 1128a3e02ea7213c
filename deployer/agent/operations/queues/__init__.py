"""The agent's side of the queue tasks. No answer leaves with a secret in its prose."""

from __future__ import annotations

import sys
from dataclasses import asdict, is_dataclass, replace
from typing import Any, Callable, TypeVar, get_args

from ....protocol.calls import Request
from ...context import Context
from ...php.edge import checked
from .. import answers

T = TypeVar("T")
Handler = Callable[[Context, Any], T]
# Only prose is redacted: a queue's name or a lock's key must survive a secret that happens to be part of it.
_PROSE = ("error", "down_error", "horizon_error", "exception", "log", "last_output", "text", "summary")


def answers_redacted(kind: type[Request[T]]) -> Callable[[Handler[T]], Handler[T]]:
    def register(handler: Handler[T]) -> Handler[T]:
        answers(kind)(lambda context, request: _redacted(context, handler(context, request)))
        return handler

    return register


def app_answers(kind: type[Request[Any]], script: str, closure: str, timeout: float = 60) -> None:
    """A closure in the live release gets the request's fields, and must return the request's type of answer."""
    (answer,) = get_args(kind.__orig_bases__[0])  # type: ignore[attr-defined]
    annotation = answer.__name__ if isinstance(answer, type) else answer.__forward_arg__

    @answers_redacted(kind)
    def ask(context: Context, request: Any) -> Any:
        found = context.app(context.live()).exchange(script, closure, asdict(request), timeout)
        return checked(f"{script}:{closure}", annotation, found, vars(sys.modules[kind.__module__]))


def _redacted(context: Context, value: Any, name: str = "") -> Any:
    if isinstance(value, str):
        return context.redact(value) if name in _PROSE else value
    if isinstance(value, list):
        return [_redacted(context, item, name) for item in value]
    if isinstance(value, dict):
        return {key: _redacted(context, item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field: _redacted(context, item, field) for field, item in vars(value).items()})
    return value
