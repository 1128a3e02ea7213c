"""Where PHP's JSON becomes typed values. Nothing untyped gets past here."""

from __future__ import annotations

import sys
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any, Callable, Mapping, Protocol, TypeVar, cast

from ...protocol.failure import Failure

F = TypeVar("F", bound=Callable[..., Any])
_SCALARS: dict[str, Callable[[Any], object]] = {"str": str, "int": int, "float": float, "bool": bool}


class Php(Protocol):
    """A PHP process that has the app booted."""

    def exchange(self, script: str, closure: str, arguments: Mapping[str, object], timeout: float) -> object: ...


def question(script: str, timeout: float = 60) -> Callable[[F], F]:
    """Give a function with no body that of the script's closure of the same name.

    Its first parameter is the process, and the others reach PHP by name. One called `timeout` is for us.
    """

    def decorate(declared: F) -> F:
        names = declared.__code__.co_varnames[1 : declared.__code__.co_argcount]
        defaults = dict(zip(reversed(names), reversed(declared.__defaults__ or ())))

        @wraps(declared)
        def ask(php: Php, *values: object, **named: object) -> object:
            arguments: dict[str, Any] = {**defaults, **dict(zip(names, values)), **named}
            seconds = arguments.pop("timeout", timeout)
            answer = php.exchange(script, declared.__name__, arguments, seconds)
            return checked(
                f"{script}:{declared.__name__}", declared.__annotations__["return"], answer, declared.__globals__
            )

        return cast(F, ask)

    return decorate


def checked(source: str, annotation: str, answer: object, names: Mapping[str, Any]) -> Any:
    try:
        return typed(annotation, answer, names)
    except (TypeError, ValueError) as error:
        what = f"The app's answer to {source} is not as expected: {error}."
        raise Failure(what, "Check that part of its config. If it is right, please report this.") from None


def typed(annotation: str, value: Any, names: Mapping[str, Any]) -> Any:
    """Python 3.8 cannot evaluate our annotations, so they are read as text."""
    if annotation.endswith("None"):
        is_none = value is None or annotation == "None"
        return None if is_none else typed(annotation.rpartition(" | ")[0], value, names)
    if annotation == "int | float":  # It stays as PHP wrote it.
        annotation = "int" if isinstance(value, int) else "float"
    outer, _, inner = annotation[:-1].partition("[")
    if annotation in _SCALARS:
        if isinstance(value, (dict, list)):
            raise TypeError(f"a list where {annotation} belongs")
        return _SCALARS[annotation]() if value is None else _SCALARS[annotation](value)  # type: ignore[call-arg]
    # To PHP, a list is a dictionary whose keys count up.
    entries = dict(enumerate(value)) if isinstance(value, list) else value
    if not isinstance(entries, dict):
        raise TypeError(f"{type(value).__name__} where {annotation} belongs")
    if inner and outer in ("list", "Sequence"):
        return [typed(inner, item, names) for item in entries.values()]
    if inner and outer in ("dict", "Mapping"):
        return {str(key): typed(inner.partition(", ")[2], item, names) for key, item in entries.items()}
    kind = names[annotation]
    assert is_dataclass(kind) and isinstance(kind, type)
    own = vars(sys.modules[kind.__module__])
    return kind(
        **{one.name: typed(str(one.type), entries[one.name], own) for one in fields(kind) if one.name in entries}
    )
