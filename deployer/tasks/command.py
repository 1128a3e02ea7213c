"""What all tasks have in common: the shared flags, `--dry`, JSON, and errors without a traceback."""

import gc
import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from deployer.client import blanks
from deployer.protocol.failure import Failure
from deployer.tasks.phrases import PhraseTask
from deployer.tasks.words import Words, WordsTask

if TYPE_CHECKING:
    from deployer.config.load import Project
    from deployer.output.logfile import LogFile
    from deployer.output.progress import Printer
    from deployer.protocol.calls import Request
    from deployer.protocol.reports import Report

T = TypeVar("T")
_SHARED_FLAGS: dict[str, tuple[object, str]] = {
    "stage": (None, "The [stages.NAME] of deploy.toml to use."),
    "only": (None, "Only these hosts or roles, separated by commas."),
    "config": (None, "The settings file. Default: the nearest deploy.toml."),
    "json": (False, "Print one JSON document, with progress on stderr."),
    "verbose": (False, "Show each command and its output."),
}
# Imports and lists of files make many objects and little garbage, so frequent collections only cost time.
_OBJECTS_PER_COLLECTION = 100_000
_THREAD_TURN = 0.0002  # Seconds. Each step of a login waits that long behind the task's imports.
_ALWAYS_LOG_IN = ("deploy", "rollback", "rehearse", "plan", "verify", "status", "doctor", "releases")
_CONFIRM_FLAG = {"confirm": (None, "The stage's name, in place of the question that `confirm = true` asks.")}


class Call:
    """One run of a task."""

    def __init__(self, name: str, dry: bool, flags: Mapping[str, Any]) -> None:
        from deployer.output.terminal import Terminal

        self.name, self.dry, self.flags = name, dry, flags
        self.json: bool = flags["json"]
        self.stdout, self.stderr = Terminal(sys.stdout), Terminal(sys.stderr)
        self.terminal = self.stderr if self.json else self.stdout  # Where words for people go.

    @cached_property
    def project(self) -> "Project":
        from deployer.config.load import load

        only = self.flags["only"]
        return load(self.flags["config"], self.flags["stage"], [only] if only else [])

    @cached_property
    def log(self) -> "LogFile":
        from deployer.output.logfile import LogFile

        return LogFile(self.name)

    @cached_property
    def progress(self) -> "Printer":
        from deployer.output.progress import Printer

        hosts = [host.ssh for host in self.project.config.hosts]
        return Printer(self.terminal, self.log, hosts, self.flags["verbose"])

    def require_confirmation(self) -> None:
        from deployer.client import confirmation

        confirmation.require(self.project, self.name, self.flags.get("confirm"), may_ask=True)

    def ask_hosts(self, request: "Request[T]") -> dict[str, T]:
        from deployer.client.hosts import ask_hosts

        answers = ask_hosts(self.project, self.progress, request)
        self.progress.close()
        return answers

    def print_json(self, document: object) -> None:
        if self.json:
            self.stdout.json(document)

    def show(self, report: "Report") -> int:
        from deployer.output import github
        from deployer.output.reports import show_report

        self.progress.close()
        github.announce(self.terminal, report, self.log.path)
        self.log.write("", json.dumps(report.as_dict(), indent=1))
        show_report(self.terminal, report, self.log.path)
        self.print_json(report.as_dict())
        return report.exit_code

    def skip(self) -> None:
        self.terminal.line(f"--dry: `{self.name}` was not run, and nothing was changed.")
        self.print_json({"dry": True})

    def fail(self, failure: Failure, hosts: Sequence[object] = ()) -> int:
        from deployer.output import github
        from deployer.output.reports import show_problem

        problem = failure.as_problem()
        github.announce_failure(self.stderr, self.name, [("", problem)])
        show_problem(self.stderr, problem)
        self.print_json({"outcome": "aborted", "release": None, "hosts": hosts, "problems": [vars(problem)]})
        return 1

    def close(self) -> None:
        for opened in ("progress", "log"):
            if opened in vars(self):
                getattr(self, opened).close()

    def flush(self) -> bool:
        """Whether stdout took all that its reader wanted. Python's own last flush then has nothing to fail on."""
        self.stdout.outlet.flush()
        error = self.stdout.outlet.error
        is_lost = error is not None and not isinstance(error, BrokenPipeError)  # As with `| head`.
        if is_lost:
            self.stderr.line(("warning ", "bold yellow"), f"Could not write to stdout: {error}.")
        self.stderr.outlet.flush()
        return not is_lost


def by_host(answers: Mapping[str, Any]) -> list[dict[str, object]]:
    """Each host's answer, for --json."""
    return [{"host": host, **asdict(answer)} for host, answer in answers.items()]


def number(flag: str, value: object, whole: bool = False) -> float:
    """Invoke's own conversion ends in a traceback, so numeric flags arrive as text."""
    try:
        parsed = int(str(value)) if whole else float(str(value))
    except ValueError:
        parsed = -1
    if not 0 <= parsed < 1e9:
        raise Failure(f"--{flag} takes {'a whole number' if whole else 'a number'}, not {value!r}.")
    return parsed


def command(
    *,
    changes: bool = False,
    only_prints: bool = False,
    positional: Sequence[str] = (),
    phrases: Sequence[str] = (),
    rest: str | None = None,
    **help: str,
) -> Callable[[Callable[..., int | None]], Task[Any]]:
    """Make a task of `body(call, flags...)`, which returns its exit code. `help` describes each flag.

    A task that `changes` the servers is subject to the stage's confirmation, and does not run under `--dry` unless it
    has a `dry_run` flag of its own. One that `only_prints` fails if its output is lost. No other task may follow a
    positional argument on the command line, or one of the flags named in `phrases`. The argument that `rest` names
    gets all the words that are none of the task's flags.
    """

    def decorate(body: Callable[..., int | None]) -> Task[Any]:
        task_name = body.__name__.replace("_", "-")
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        own = list(inspect.signature(body).parameters.values())[1:]
        flags = {**_SHARED_FLAGS, **(_CONFIRM_FLAG if changes else {})}
        shared = [inspect.Parameter(flag, kind, default=default) for flag, (default, _) in flags.items()]
        signature = inspect.Signature([inspect.Parameter("context", kind), *own, *shared])

        def run(*arguments: Any, **named: Any) -> None:
            # Invoke turns this off. After an install that compiles nothing, every run would compile our libraries.
            sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
            bound = signature.bind(*arguments, **named)
            bound.apply_defaults()
            context: Context = bound.arguments.pop("context")
            is_dry = context.config.run.dry or bound.arguments.get("dry_run", False)
            given = {f"--{flag.strip('_').replace('_', '-')}": value for flag, value in bound.arguments.items()}
            given |= {flag: "".join(value.each[:1]) for flag, value in given.items() if isinstance(value, Words)}
            call = Call(task_name, is_dry, {flag: bound.arguments.pop(flag) for flag in flags})
            thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
            gc.set_threshold(_OBJECTS_PER_COLLECTION)
            sys.setswitchinterval(_THREAD_TURN)
            code: int | None = 0
            try:
                blanks.refuse(given)
                if task_name in _ALWAYS_LOG_IN and not call.dry:
                    from deployer.client import logins

                    logins.begin_early(call.project)
                if changes and not call.dry:
                    call.require_confirmation()
                if changes and call.dry and "dry_run" not in bound.arguments:
                    call.skip()
                else:
                    code = body(call, **bound.arguments)
            except (Failure, OSError) as error:
                call.close()
                code = call.fail(Failure.of(error))
            finally:
                gc.set_threshold(*thresholds)
                sys.setswitchinterval(interval)
                call.close()
            if not call.flush() and only_prints:
                code = code or 1
            if code:
                raise Exit(code=code)

        def refuse(failure: Failure) -> NoReturn:
            raise Exit(code=Call(task_name, False, {"json": "--json" in sys.argv}).fail(failure))

        run.__name__, run.__doc__ = task_name, body.__doc__
        run.__signature__ = signature  # type: ignore[attr-defined]
        shared_help = {flag: text for flag, (_, text) in flags.items()}
        made, unnamed = (WordsTask, [rest]) if rest else (PhraseTask, list(positional))
        task = made(run, task_name, positional=unnamed, auto_shortflags=False, help=help | shared_help)
        task.phrases, task.refuse = [*unnamed, *phrases], refuse
        return task

    return decorate
