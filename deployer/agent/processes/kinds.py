"""What a command line runs. A kind that we know adds only its gentlest restart, and its sign of readiness."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Sequence

# How a kind is made to leave.
STAMP = "stamp"  # The restart stamp in the cache, read between jobs.
TERMINATE = "terminate"  # horizon:terminate, once its workers have left.
WITH_PARENT = "with parent"
BETWEEN_CHILDREN = "between children"  # SIGTERM, when none of its children is at work.
SIGNAL = "signal"  # Its own artisan command where it has one, then the manager's stop signal.


class Kind(NamedTuple):
    command: str
    restart: str
    restart_command: str = ""
    takes_jobs: bool = False
    shows_loop: bool = False  # It catches SIGCONT once it has booted.
    is_child: bool = False  # Horizon starts and stops it.
    way: str = ""  # The module beside this one whose `Way` restarts it. It is loaded only where the kind runs.
    is_known: bool = True

    @property
    def is_for_queues(self) -> bool:
        return self.takes_jobs or self in HORIZON_PARENTS


QUEUE = Kind("queue:work", STAMP, takes_jobs=True, shows_loop=True)
HORIZON = Kind("horizon", TERMINATE, shows_loop=True)
HORIZON_SUPERVISOR = Kind("horizon:supervisor", WITH_PARENT, shows_loop=True, is_child=True)
HORIZON_WORKER = Kind("horizon:work", STAMP, takes_jobs=True, shows_loop=True, is_child=True)
HORIZON_PARENTS = (HORIZON, HORIZON_SUPERVISOR)
LISTENER = Kind("queue:listen", BETWEEN_CHILDREN, takes_jobs=True)
OCTANE = Kind("octane:start", SIGNAL, way="octane")
SSR = Kind("inertia:start-ssr", SIGNAL, "inertia:stop-ssr")
SCHEDULE = Kind("schedule:work", BETWEEN_CHILDREN, way="schedule")

KINDS = {
    kind.command: kind
    for kind in (
        QUEUE,
        HORIZON,
        HORIZON_SUPERVISOR,
        HORIZON_WORKER,
        LISTENER,
        OCTANE,
        SCHEDULE,
        Kind("reverb:start", SIGNAL, "reverb:restart"),
        Kind("pulse:work", SIGNAL, "pulse:restart"),
        Kind("pulse:check", SIGNAL, "pulse:restart"),
        SSR,
    )
}
KINDS.update({f"octane:{server}": OCTANE for server in ("swoole", "roadrunner", "frankenphp")})

_FLAGS = {"daemon", "once", "force", "stop-when-empty", "json", "paused", "quiet", "silent", "verbose", "ansi"}
# Each with the options after which no script follows, and those that take a value.
_INTERPRETERS = {
    "php": ({"-r", "-S", "-a"}, {"-d", "-c"}),
    "python": ({"-c", "-m"}, {"-W", "-X"}),
    **dict.fromkeys(("node", "nodejs", "bun", "deno", "ruby", "perl"), ({"-e", "-p"}, {"-r", "--require", "--import"})),
}
_WEB_SERVERS = re.compile(r"php.*(fpm|cgi)|(nginx|apache2|httpd|caddy|frankenphp|rr)\b")


class Invocation(NamedTuple):
    kind: Kind
    script: str
    arguments: tuple[str, ...]
    options: dict[str, str]
    is_php: bool = True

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
        return self.kind.is_known and ("once" in self.options or "stop-when-empty" in self.options)

    @property
    def may_leave_soon(self) -> bool:
        has_limit = bool(self.number("max-jobs") or self.number("stop-when-empty-for"))
        return self.is_brief or has_limit or not self.kind.is_known

    @property
    def recycles(self) -> bool:
        return self.may_leave_soon or bool(self.number("max-time"))

    @property
    def shows_loop(self) -> bool:
        return self.kind.shows_loop and "once" not in self.options

    def __str__(self) -> str:
        if not self.kind.is_known:
            return self.kind.command  # Its arguments may be secrets.
        queues = [f"--queue={self.options['queue']}"] if self.options.get("queue") else []
        return " ".join([self.kind.command, *self.arguments, *queues])


def parse(words: Sequence[str]) -> Invocation | None:
    """The artisan command among these words: the first of a known kind, or else the first."""
    found = []
    for index, script in enumerate(words):
        if script.endswith("artisan") and os.path.basename(script) == "artisan":
            arguments, options = _split(words[index + 1 :])
            if arguments:
                kind = KINDS.get(arguments[0]) or _unknown(arguments[0])
                found.append(Invocation(kind, script, tuple(arguments[1:]), options))
    return max(found, key=lambda invocation: invocation.kind.is_known, default=None)


def parse_process(argv: Sequence[str]) -> Invocation | None:
    """The command, script or program that it runs itself: `sudo php artisan ...` is only the parent of one."""
    program = os.path.basename(argv[0])
    if is_php(program) and (invocation := parse(argv)):
        return None if invocation.kind.command == "serve" else invocation
    if _WEB_SERVERS.match(program):
        return None
    interpreter = program.rstrip("0123456789.")
    if interpreter in _INTERPRETERS:
        script = _script(argv[1:], *_INTERPRETERS[interpreter])
    else:
        script = argv[0] if "/" in argv[0] and ": " not in argv[0] else ""
    return Invocation(_unknown(os.path.basename(script)), script, (), {}, interpreter == "php") if script else None


def is_php(program: str) -> bool:
    return "php" in os.path.basename(program)


def _unknown(command: str) -> Kind:
    return Kind(command, SIGNAL, is_known=False)


def _script(words: Sequence[str], inline: set[str], valued: set[str]) -> str:
    for before, word in zip(["", *words], words):
        if word in inline:
            break
        if not word.startswith("-") and before not in valued and word != "run":
            return word
    return ""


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
