"""Reading deploy.toml, with errors that name the key and the likely fix."""

import difflib
import json
import re
import tomllib
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from deployer.config import limits
from deployer.config.locate import FILE_NAME, locate
from deployer.config.models import Config, Host
from deployer.protocol.failure import Failure

_LARGEST_SEARCHED, _MOST_LINES_SEARCHED = 1 << 14, 500
_MOST_EXPLAINED = 20
_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class Project:
    """An app's directory, and its settings for one stage."""

    root: Path
    config: Config
    stage: str | None = None
    is_partial: bool = False  # --only left out some of the stage's hosts.
    stages: Mapping[str, Config] = field(default_factory=dict)  # Every stage of the file, this one too.
    unstaged: Config | None = None  # The file without a stage, where that is a site too.

    @property
    def ssh_config(self) -> Path | None:
        return self.root / Path(self.config.ssh.config).expanduser() if self.config.ssh.config else None

    def with_hosts(self, hosts: Sequence[Host]) -> "Project":
        return replace(self, config=self.config.model_copy(update={"hosts": list(hosts)}))

    def of_stage(self, stage: str) -> "Project":
        if stage not in self.stages:
            raise _no_such_stage(FILE_NAME, stage, self.stages)
        return replace(self, config=self.stages[stage], stage=stage, is_partial=False)


def _no_such_stage(file: str, stage: str, stages: Mapping[str, object]) -> Failure:
    return Failure(f"{file} has no stage named {stage}.", f"Its stages: {', '.join(stages) or 'none'}.")


def load(file: str | Path | None = None, stage: str | None = None, only: Sequence[str] = ()) -> Project:
    """Read `file`, or the nearest deploy.toml. `only` narrows the hosts, by name or by role."""
    path = locate(file)
    settings = _parse(path)
    stages = settings.pop("stages", {})
    if not isinstance(stages, dict) or not all(isinstance(table, dict) for table in stages.values()):
        raise Failure(f"{path.name}: `stages` must hold a table for each stage.", "Write [stages.staging].")
    if stage is not None and stage not in stages:
        raise _no_such_stage(path.name, stage, stages)
    if stage is None and stages and not {"hosts", "path"} <= settings.keys():
        raise Failure(f"{path.name} needs a stage.", f"Add --stage with one of: {', '.join(stages)}.")
    # A mistake in another stage shows now, not on the day that stage is deployed.
    configs = {name: validate(path.name, settings, table, f"stages.{name}.") for name, table in stages.items()}
    config = validate(path.name, settings) if stage is None else configs[stage]
    narrowed, unstaged = _narrow(config, only), None if stage else config
    with suppress(Failure):
        unstaged = unstaged or validate(path.name, settings)
    return Project(path.parent, narrowed, stage, len(narrowed.hosts) < len(config.hosts), configs, unstaged)


def _parse(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:  # A pipe or a device does not tell its size.
        content = file.read(limits.LARGEST_FILE + 1)
    limits.check_size(path.name, content)
    try:
        text = content.decode("utf-8-sig")
        limits.check_keys(path.name, text)
        settings = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Failure(f"{path.name}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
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
        raise Failure(f"{path.name} is not valid TOML: {problem}.", fix) from None
    except RecursionError:
        raise limits.too_deep(path.name) from None
    except ValueError:  # Python's own limit on the digits of a number.
        raise limits.too_long_a_number(path.name) from None
    limits.check_values(path.name, settings)
    return settings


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


def _merge(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def validate(origin: str, base: dict[str, Any], overrides: dict[str, Any] | None = None, prefix: str = "") -> Config:
    overrides = overrides or {}
    try:
        return Config.model_validate(_merge(base, overrides))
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


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, described in model.model_fields.items():
        yield prefix + name
        pending: list[object] = [described.annotation]
        for annotation in pending:
            pending += typing.get_args(annotation)
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield from _keys(annotation, f"{prefix}{name}.")


def _likely_key(unknown: str) -> str | None:
    """A key with a like name in the same table, or else with the same name in another."""
    table, _, name = unknown.rpartition(".")
    known = list(_keys(Config))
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


def _narrow(config: Config, only: Sequence[str]) -> Config:
    wanted = {name.strip() for names in only for name in names.split(",")}
    names = [{host.ssh, host.ssh.rpartition("@")[2], *host.roles} for host in config.hosts]
    for unknown in sorted(wanted.difference(*names)):
        known = ", ".join(host.ssh for host in config.hosts)
        raise Failure(f"--only {unknown} matches no host or role.", f"The hosts: {known}.")
    hosts = [host for host, known_as in zip(config.hosts, names, strict=True) if not wanted or wanted & known_as]
    return config.model_copy(update={"hosts": hosts})
