"""The code: it compiles, its classes load, and what its routes, listeners and schedule name exists."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import Callable, Dict, Iterator, Mapping, NamedTuple, Sequence, Tuple

from ...protocol.failure import Failure
from ...protocol.programs import log
from ..app import App
from ..background import Background
from ..php.rehearsal import questions as php
from ..php.rehearsal.questions import Fault, Reference
from .runner import Runner
from .source import NOT_RUN, Source

_GUARD = re.compile(r"(class|interface|trait)_exists\(|environment\(|is(Local|Production)\(|runningUnitTests\(")
_PARTS = ("routes", "listeners", "schedule")
_WIRING = "routes, listeners and schedule"


# All the classes with their files, those that do not load, and which of these the live release cannot load either.
Classes = Tuple[Dict[str, str], Dict[str, Fault], Dict[str, Fault]]


class Findings(NamedTuple):
    classes: dict[str, str]
    unloadable: dict[str, Fault]
    unloadable_before: dict[str, Fault]
    references: dict[str, Reference]
    unresolved: dict[str, Fault]
    uncompiled: dict[str, Fault]
    missing_views: dict[str, Fault]


class Live(NamedTuple):
    """Asked only about what is wrong in the new release."""

    runner: Runner
    app: Callable[[], App]


def load_classes(release: Runner, source: Source, live: Live | None) -> Classes:
    """The longest part. It needs only vendor/: `examine` sees a class that the rest of the build supplies."""
    files = php.classes(release.loader, source.php, NOT_RUN.pattern)
    unloadable = release.load_classes(files)
    return files, unloadable, live.runner.load_classes(unloadable) if live else {}


def read_routes(release: Runner) -> dict[str, Reference]:
    """And the listeners. The schedule may need the database, which the release does not have yet."""
    return _references(release.app, ["routes", "listeners"])


def examine(release: Runner, source: Source, loading: Background[Classes], routes: dict[str, Reference]) -> Findings:
    references = routes if _WIRING in routes else {**routes, **_references(release.app, ["schedule"])}
    missing_views = php.missing_views(release.app, source.views)
    classes, unloadable, before = loading.result()
    unresolved = _unresolved(release, references)
    loaded = set(classes.values())
    uncompiled = php.syntax_errors(release.app, [path for path in source.changed if path not in loaded])
    unloadable, unresolved = (confirmed(release.app, faults) for faults in (unloadable, unresolved))
    return Findings(classes, unloadable, before, references, unresolved, uncompiled, missing_views)


def confirmed(app: App, faults: Mapping[str, Fault]) -> dict[str, Fault]:
    """Without those that are about a name which only the booted app knows."""
    missing = sorted({fault.missing for fault in faults.values()} - {""})
    known = []
    with suppress(Failure):
        known = php.known(app, missing) if missing else []
    return {key: fault for key, fault in faults.items() if fault.missing not in known}


def _references(app: App, parts: Sequence[str]) -> dict[str, Reference]:
    try:
        return php.references(app, parts)
    except Failure as failure:  # A fatal error.
        said = failure.detail.strip().rpartition("\n")[2] or failure.message
        return {_WIRING: Reference(f"Reading the {_WIRING}", _WIRING, fault=Fault(said))}


def _unresolved(release: Runner, references: Mapping[str, Reference]) -> dict[str, Fault]:
    faults = release.load({key: (each.name, each.methods) for key, each in references.items() if not each.fault})
    return {**faults, **{key: each.fault for key, each in references.items() if each.fault}}


def judge(found: Findings, source: Source, live: Live | None) -> tuple[list[str], list[str]]:
    """What the release is to blame for, and what is only worth a word. What the live one has too is neither."""
    blamed: dict[str, str] = {}
    noted: dict[str, str] = {}
    for judged in _classes, _files, _routes:
        for is_to_blame, fault, line in judged(found, source, live):
            # One fault shows in every class and route that depends on it.
            (blamed if is_to_blame else noted).setdefault(_line(fault), line)
    return list(blamed.values()), [line for key, line in noted.items() if key not in blamed]


Judged = Iterator["tuple[bool, Fault, str]"]


def _classes(found: Findings, source: Source, live: Live | None) -> Judged:
    for name, fault in found.unloadable.items():
        was = found.unloadable_before.get(name)
        if was and (fault.is_absent or not was.is_absent):
            log.debug("As in the live release, %s does not load: %s", name, fault.message)
        elif fault.is_absent:
            fault = Fault(f"its namespace does not match its folder, so {name} does not load", found.classes[name], 1)
            yield bool(live), fault, _line(fault)
        elif fault.lacks_package and not _is_used(name, found, source):
            log.debug("%s needs a package that is not installed, and nothing depends on it", name)
        else:
            yield bool(live) or not fault.missing, fault, _line(fault)


def _is_used(name: str, found: Findings, source: Source) -> bool:
    """By code that loads, and that does not first look for a package or at the environment."""
    idle = {found.classes[each] for each in found.unloadable}
    users = source.naming(name.rpartition("\\")[2])
    return any(
        path not in idle and not path.startswith("database/") and not _GUARD.search(text) for path, text in users
    )


def _files(found: Findings, source: Source, live: Live | None) -> Judged:
    views = {key: fault for key, fault in found.missing_views.items() if _matters(fault, source)}
    for faults, ask in (found.uncompiled, php.syntax_errors), (views, php.missing_views):
        app = live.app() if live and faults else None
        before = ask(app, sorted({fault.file for fault in faults.values()})) if app and app.boots else {}
        for key in sorted(faults.keys() - before.keys()):
            is_changed = faults is found.uncompiled and source.has_baseline
            yield bool(app and (app.boots or is_changed)), faults[key], _line(faults[key])


def _matters(include: Fault, source: Source) -> bool:
    """Not in a view that nothing names, nor for a view in a theme's folder, which only a request may add."""
    name = include.file.rpartition("/")[2].partition(".")[0]
    is_named = any(path != include.file for path, _ in source.naming(name))
    return is_named and not any(
        path.endswith(f"/{include.missing.replace('.', '/')}.blade.php") for path in source.views
    )


def _routes(found: Findings, source: Source, live: Live | None) -> Judged:
    app = live.app() if live and found.unresolved else None
    parts = {found.references[key].part for key in found.unresolved}
    is_booted = bool(app and app.boots)
    had = _references(app, _PARTS if "" in parts else sorted(parts)) if app and is_booted else {}
    asked = {key: had.get(key, found.references[key]) for key in found.unresolved}
    before = _unresolved(live.runner, asked) if live else {}
    for key, fault in found.unresolved.items():
        reference = found.references[key]
        if (key in had and key in before) or (
            reference.is_implied and fault.lacks_method and (key in before or not live)
        ):
            log.debug("%s leads nowhere, and never did: %s", reference.by, fault.message)
            continue
        shown = fault
        if fault.is_absent or fault.lacks_method:
            method = reference.methods[0] if reference.methods else ""
            place = source.place_of(reference.name.rpartition("\\")[2], method, found.classes.get(reference.name, ""))
            if not (place or key in had or reference.name in found.classes):
                log.debug("%s is a package's own, and leads nowhere: %s", reference.by, fault.message)
                continue
            shown = replace(fault, file=place[0], line=place[1]) if place else fault
        is_comparable = is_booted and (_WIRING not in had or key == _WIRING)
        yield is_comparable, fault, _line(replace(shown, message=f"{reference.by} fails: {fault.message}"))


def _line(fault: Fault) -> str:
    place = f"{fault.file}:{fault.line}" if fault.line else fault.file
    return f"{place}: {fault.message}" if place else fault.message
