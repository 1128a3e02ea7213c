"""Supervisor's config files, found and read as it does."""

from __future__ import annotations

import configparser
import glob
import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import Callable, Dict, Iterator, Mapping, Sequence

from ...protocol.cuts import read_text

Sections = Dict[str, Dict[str, str]]
_USUAL_FILES = ("/etc/supervisord.conf", "/etc/supervisor/supervisord.conf")
_BESIDE = ("etc/supervisord.conf", "supervisord.conf")
_MOST_GUESSED = 1000


def usual() -> str:
    return next(filter(os.path.isfile, _USUAL_FILES), _USUAL_FILES[-1])


def locate(argv: Sequence[str], cwd: str) -> str:
    """The file that supervisord reads. Without a `cwd`, the answer is relative or empty where that matters."""
    named = re.search(r"\0(?:-\w*c\0?|--configuration[=\0])([^\0]+)", "\0".join(argv))
    if named:
        return os.path.join(cwd, named[1])
    program = next((word for word in argv if os.path.basename(word) == "supervisord"), "")
    prefix = os.path.dirname(os.path.dirname(program))
    places = [os.path.join(prefix, name) for name in _BESIDE if prefix]
    places += [*(os.path.join(cwd, name) for name in reversed(_BESIDE)), *_USUAL_FILES] if cwd else []
    return next(filter(os.path.isfile, places), "")


def number(text: str, default: float) -> float:
    """The default also for a variable that we could not read."""
    with suppress(ValueError):
        return int(text)
    return default


def _expand(text: str, names: Mapping[str, object]) -> str:
    def value(found: re.Match[str]) -> str:
        with suppress(KeyError, TypeError):
            return found[0] % names if found[1] else found[0]
        return found[0]

    return re.sub(r"%%|%\((\w+)\)[-#0 +]*\d*[sd]", value, text)


def _variables(setting: str) -> dict[str, str]:
    """Those of an `environment` setting."""
    pairs = re.findall(r"""(\w+)\s*=\s*("[^"]*"|'[^']*'|[^,]*)""", setting)
    return {f"ENV_{name}": value.strip().strip("\"'") for name, value in pairs}


def _sections(path: str, unread: list[str], environment: Callable[[], Mapping[str, str]]) -> Sections:
    parser, text = configparser.RawConfigParser(inline_comment_prefixes=(";", "#"), strict=False), read_text(path)
    try:
        parser.read_string(text)
        is_whole = os.access(path, os.R_OK)
    except configparser.Error:
        is_whole = False
    if not is_whole:
        unread.append(path)
    names = {"here": os.path.dirname(path), "host_node_name": os.uname().nodename}
    if "%(ENV_" in text:
        names.update((f"ENV_{name}", value) for name, value in environment().items())
    return {
        name: {"file": path, **{key: _expand(value, names) for key, value in parser[name].items()}}
        for name in parser.sections()
    }


def read_config(path: str, environment: Callable[[], Mapping[str, str]] = dict) -> tuple[Sections, list[str]]:
    """Its sections, and the files that could not be read in full. `environment` is asked only if a file needs it."""
    unread: list[str] = []
    environment = lru_cache(maxsize=None)(environment)
    sections = _sections(path, unread, environment)
    for pattern in sections.get("include", {}).get("files", "").split():
        unread += [pattern] if "%(" in pattern else []
        for included in sorted(glob.glob(os.path.join(os.path.dirname(path), pattern))):
            sections.update(_sections(included, unread, environment))
    return sections, unread


def processes(
    sections: Sections, has_run: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each process as `group:name`, with its program's settings. Where `numprocs` cannot be read, those that ran."""
    shared = _variables(sections.get("supervisord", {}).get("environment", ""))
    groups = {
        program.strip(): section[len("group:") :]
        for section, settings in sections.items()
        if section.startswith("group:")
        for program in settings.get("programs", "").split(",")
    }
    for section, settings in sections.items():
        kind, _, program = section.partition(":")
        if kind != "program":
            continue
        group = groups.get(program, program)
        first = int(number(_expand(settings.get("numprocs_start", "0"), shared), 0))
        count = int(number(_expand(settings.get("numprocs", "1"), shared), -1))
        for index in range(first, first + (count if count >= 0 else _MOST_GUESSED)):
            names = {**shared, "program_name": program, "group_name": group, "process_num": index, "numprocs": count}
            names.update(_variables(_expand(settings.get("environment", ""), names)))
            expanded = {key: _expand(value, names).replace("%%", "%") for key, value in settings.items()}
            name = expanded.get("process_name", program)
            if (
                count < 0
                and index > first
                and not ("process_num" in settings.get("process_name", "") and has_run(name))
            ):
                break
            yield f"{group}:{name}", expanded
