"""From the bytes of deploy.toml to its settings, with errors that name the key and the likely fix."""

import difflib
import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from deployer.config.models import Config
from deployer.config.section import tables
from deployer.protocol.failure import Failure

Settings = dict[str, Any]
# Far beyond these, reading the file would take minutes or overflow the stack.
_DEEPEST, _MOST_VALUES, _MOST_STAGES = 20, 5000, 100
_TOO_DEEP, _TOO_LONG = f"is nested more than {_DEEPEST} levels deep", "has a whole number of more than 64 bits"
# The parser's time and memory grow with the square of a dotted key's length. No text has so many parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*){64}""")
_LARGEST_SEARCHED, _MOST_LINES_SEARCHED = 1 << 14, 500
_MOST_EXPLAINED = 20
_LONGEST_QUOTE = 100


def read_stages(file: str, content: bytes, stage: str | None) -> dict[str, Settings]:
    """Each stage's settings. Under "" are those of the file without a stage, where that is a site too."""
    settings = _parse(file, content)
    stages = settings.pop("stages", {})
    if not isinstance(stages, dict) or not all(isinstance(table, dict) for table in stages.values()):
        raise Failure(f"{file}: `stages` must hold a table for each stage.", "Write [stages.staging].")
    if len(stages) > _MOST_STAGES:
        raise _beyond_limit(file, f"has more than {_MOST_STAGES} stages")
    if stage is None and stages and not {"hosts", "path"} <= settings.keys():
        raise Failure(f"{file} needs a stage.", f"Add --stage with one of: {', '.join(stages)}.")
    # A mistake in another stage shows now, not on the day that stage is deployed.
    found = {name: validate(file, settings, table, f"stages.{name}.") for name, table in stages.items() if name}
    try:
        found[""] = validate(file, settings)
    except Failure:
        if stage is None:
            raise
    return found


def _beyond_limit(file: str, how: str) -> Failure:
    return Failure(f"{file} {how}.", "Check that it is the right file.")


def _parse(file: str, content: bytes) -> Settings:
    try:
        text = content.decode("utf-8-sig")
        if _LONG_KEY.search(text):
            raise _beyond_limit(file, _TOO_DEEP)
        settings = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Failure(f"{file}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        fix = 'Put text in straight quotes, as in path = "/var/www/example.com", and write each key once.'
        problem = str(error)
        if (place := re.search(r"at line (\d+)", problem)) and (unseen := _unseen_character(text, int(place[1]))):
            fix = f"That line has an invisible character, U+{ord(unseen):04X}. Replace it with a space or a line break."
        if (
            "at end of document" in problem
            and len(text) < _LARGEST_SEARCHED
            and text.count("\n") < _MOST_LINES_SEARCHED
        ):
            problem = problem.replace("at end of document", f"from line {_first_unfinished_line(text)}")
        raise Failure(f"{file} is not valid TOML: {problem}.", fix) from None
    except RecursionError:
        raise _beyond_limit(file, _TOO_DEEP) from None
    except ValueError:  # Python's own limit on the digits of a number.
        raise _beyond_limit(file, _TOO_LONG) from None
    _check_values(file, settings)
    return settings


def _check_values(file: str, settings: Settings) -> None:
    found: list[tuple[object, int]] = [(settings, 0)]
    for value, depth in found:
        if depth > _DEEPEST:
            raise _beyond_limit(file, _TOO_DEEP)
        if isinstance(value, int) and value.bit_length() > 64:
            raise _beyond_limit(file, _TOO_LONG)
        if isinstance(value, dict | list):
            found += [(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value)]
        if len(found) > _MOST_VALUES + 1:
            raise _beyond_limit(file, f"has more than {_MOST_VALUES:,} values")


def _unseen_character(text: str, line: int) -> str:
    """Such as the no-break space that comes with text copied from a web page."""
    characters = text.split("\n")[line - 1].removesuffix("\r")
    return next((each for each in characters if not each.isprintable() and each != "\t"), "")


def _first_unfinished_line(text: str) -> int:
    """Where a quote or bracket that is never closed begins: just after the longest start that is valid."""
    lines = text.split("\n")
    for count in range(len(lines) - 1, 0, -1):
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            tomllib.loads("\n".join([*lines[:count], ""]))
            return count + 1
    return 1


def _merge(base: Settings, overrides: Settings) -> Settings:
    merged = dict(base)
    for key, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def validate(origin: str, base: Settings, overrides: Settings | None = None, prefix: str = "") -> Settings:
    overrides = overrides or {}
    try:
        return Config.model_validate(_merge(base, overrides)).model_dump(mode="json")
    except ValidationError as invalid:
        lines = [
            _explain(error, prefix if _is_set(overrides, error["loc"]) or error["type"] == "missing" else "")
            for error in invalid.errors()[:_MOST_EXPLAINED]
        ]
        if invalid.error_count() > len(lines):
            lines.append(f"and {invalid.error_count() - len(lines)} more mistakes.")
        raise Failure("\n".join(f"{origin}: {line}" for line in lines)) from None


def _is_set(table: object, location: Sequence[int | str]) -> bool:
    if not location or not isinstance(table, dict):
        return True
    return location[0] in table and _is_set(table[location[0]], location[1:])


def _likely_key(unknown: str) -> str | None:
    """A key with a like name in the same table, or else with the same name in another."""
    table, _, name = unknown.rpartition(".")
    known = [f"{inner}.{key}".lstrip(".") for inner, _, model in tables(Config) for key in model.model_fields]
    siblings = {key.rpartition(".")[2]: key for key in known if key.rpartition(".")[0] == table}
    elsewhere = [key for key in known if key.rpartition(".")[2] == name]
    close = [siblings[match] for match in difflib.get_close_matches(name.lower(), siblings)]
    return next(iter(elsewhere + close), None)


def _explain(error: ErrorDetails, prefix: str) -> str:
    key = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
    key, kind, value = key[:_LONGEST_QUOTE], error["type"], error["input"]
    if kind == "extra_forbidden":
        likely = _likely_key(".".join(part for part in error["loc"] if isinstance(part, str)))
        return f"unknown key `{key}`. " + (f"Did you mean `{prefix}{likely}`?" if likely else "Remove it.")
    if kind == "missing":
        return f"`{key}` is required."
    if kind == "value_error":
        return f"`{key}` {error['msg'].removeprefix('Value error, ')}."
    problem = error["msg"].replace("Input should be a valid", "should be a").replace("Input ", "")
    problem = "should be a table" if kind == "model_type" else problem.replace("a integer", "a whole number")
    hint = ""
    if kind == "list_type" and isinstance(value, str):
        shown = "..." if "://" in value or len(value) > _LONGEST_QUOTE else value  # A URL may be a secret.
        hint = f" Write {error['loc'][-1]} = [{json.dumps(shown, ensure_ascii=False)}]."
    elif kind in ("int_type", "float_type", "bool_type") and isinstance(value, str):
        hint = " Write it without quotes or a unit."
    elif kind == "list_type" and isinstance(value, dict):
        hint = f" Write [[{key}]], with double brackets."
    return f"`{key}` {problem[0].lower()}{problem[1:]}.{hint}"
