"""The kinds of long-running artisan process, and their command lines."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

# How a kind is made to leave.
STAMP = "stamp"  # The restart stamp in the cache, read between jobs.
TERMINATE = "terminate"  # horizon:terminate, once its workers have left.
WITH_PARENT = "with parent"
BETWEEN_CHILDREN = "between children"  # SIGTERM, when none of its children is at work.
SIGNAL = "signal"  # Its own artisan command where it has one, then SIGTERM.


class Kind(NamedTuple):
    command: str
    restart: str
    restart_command: str = ""
    takes_jobs: bool = False
    shows_loop: bool = False  # It catches SIGCONT once it has booted.
    is_child: bool = False  # Horizon starts and stops it.


QUEUE = Kind("queue:work", STAMP, takes_jobs=True, shows_loop=True)
HORIZON = Kind("horizon", TERMINATE, shows_loop=True)
HORIZON_SUPERVISOR = Kind("horizon:supervisor", WITH_PARENT, shows_loop=True, is_child=True)
HORIZON_WORKER = Kind("horizon:work", STAMP, takes_jobs=True, shows_loop=True, is_child=True)
LISTENER = Kind("queue:listen", BETWEEN_CHILDREN, takes_jobs=True)
# octane:reload would reload the release that it started in, so Octane is restarted whole.
OCTANE = Kind("octane:start", SIGNAL)
KINDS = {
    kind.command: kind
    for kind in (
        QUEUE,
        HORIZON,
        HORIZON_SUPERVISOR,
        HORIZON_WORKER,
        LISTENER,
        OCTANE,
        Kind("schedule:work", BETWEEN_CHILDREN),
        Kind("reverb:start", SIGNAL, "reverb:restart"),
        Kind("pulse:work", SIGNAL, "pulse:restart"),
        Kind("pulse:check", SIGNAL, "pulse:restart"),
        Kind("inertia:start-ssr", SIGNAL, "inertia:stop-ssr"),
    )
}
KINDS.update({f"octane:{server}": OCTANE for server in ("swoole", "roadrunner", "frankenphp")})

_FLAGS = {"daemon", "once", "force", "stop-when-empty", "json", "paused", "quiet", "silent", "verbose", "ansi"}


class Invocation(NamedTuple):
    kind: Kind
    script: str
    arguments: tuple[str, ...]
    options: dict[str, str]

    def number(self, option: str, default: float = 0) -> float:
        value = re.match(r"\d*\.?\d+", self.options.get(option, ""))
        return float(value[0]) if value else default

    @property
    def sleep(self) -> float:
        return self.number("sleep", 3)

    @property
    def timeout(self) -> float:
        return self.number("timeout", 60)

    @property
    def is_brief(self) -> bool:
        """It ends by itself when there is no work, as one started by cron does."""
        return "once" in self.options or "stop-when-empty" in self.options

    @property
    def may_leave_soon(self) -> bool:
        return self.is_brief or bool(self.number("max-jobs") or self.number("stop-when-empty-for"))

    @property
    def recycles(self) -> bool:
        return self.may_leave_soon or bool(self.number("max-time"))

    @property
    def shows_loop(self) -> bool:
        return self.kind.shows_loop and "once" not in self.options

    def __str__(self) -> str:
        queues = [f"--queue={self.options['queue']}"] if self.options.get("queue") else []
        return " ".join([self.kind.command, *self.arguments, *queues])


def parse(words: Sequence[str]) -> Invocation | None:
    """The first long-running artisan command among these words."""
    for index, script in enumerate(words):
        if script.endswith("artisan") and os.path.basename(script) == "artisan":
            arguments, options = _split(words[index + 1 :])
            if arguments and arguments[0] in KINDS:
                return Invocation(KINDS[arguments[0]], script, tuple(arguments[1:]), options)
    return None


def parse_process(argv: Sequence[str]) -> Invocation | None:
    """Only PHP itself counts: `sudo php artisan ...` is the worker's parent, not the worker."""
    return parse(argv) if "php" in os.path.basename(argv[0]) else None


def _split(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    arguments: list[str] = []
    options: dict[str, str] = {}
    awaiting = None
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            options[name] = value
            awaiting = None if equals or name in _FLAGS or name.startswith("no-") else name
        elif word.startswith("-"):
            awaiting = None
        elif awaiting:
            options[awaiting], awaiting = word, None
        else:
            arguments.append(word)
    return arguments, options
