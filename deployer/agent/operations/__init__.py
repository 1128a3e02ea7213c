"""The answers to the client's requests. Each module serves those in the module of the same name in protocol/."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from ...protocol.calls import Request

if TYPE_CHECKING:
    from ..context import Context

T = TypeVar("T")
_handlers: dict[type, Callable[[Context, Any], Any]] = {}


def answers(kind: type[Request[T]]) -> Callable[[Callable[[Context, Any], T]], Callable[[Context, Any], T]]:
    """mypy holds the function to the request's type of answer."""
    return lambda handler: _handlers.setdefault(kind, handler)


def answer(context: Context, request: Request[T]) -> T:
    if request.asks_live_app and (live := context.site.current()):
        context.app(live)
    importlib.import_module(type(request).__module__.replace(".protocol.", ".agent.operations."))
    value: T = _handlers[type(request)](context, request)
    return value
