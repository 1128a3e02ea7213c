"""`python -m lab NAME` calls `main(argv)` in lab/NAME.py."""

import ast
import importlib
import sys
from pathlib import Path

from lab.system import LabError


def commands() -> dict[str, str]:
    """Each module that has a main(), with the first line of its docstring."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        source = path.read_text()
        if "\ndef main(" in source:
            found[path.stem] = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    return found


def dispatch(name: str = "--help", *argv: str) -> int | str | None:
    known = commands()
    if name not in known:
        print("Usage: ./dev COMMAND [--help]\n", *(f"  {name:8}{text}" for name, text in known.items()), sep="\n")
        return 0 if name in ("--help", "-h") else f"\nThere is no command {name!r}."
    try:
        status: int | None = importlib.import_module(f"lab.{name}").main(list(argv))
    except LabError as error:
        return str(error)
    except KeyboardInterrupt:
        return 130
    return status


sys.exit(dispatch(*sys.argv[1:]))
