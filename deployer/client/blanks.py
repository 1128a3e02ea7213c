"""An argument that is given but empty, as from an unset CI variable, must not come to mean "all" or "the default"."""

from collections.abc import Mapping

from deployer.protocol.failure import Failure


def refuse(arguments: Mapping[str, object]) -> None:
    """`arguments` are named as their user writes them. None is one that was left out."""
    for name, value in arguments.items():
        if _is_blank(value):
            fix = "Give it a value, or leave it out. If it comes from a variable, check that the variable is set."
            raise Failure(f"{name} cannot be empty. Nothing was changed.", fix)


def _is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.replace(",", "").strip()
    return isinstance(value, list | tuple | set) and (not value or any(map(_is_blank, value)))
