"""The task that reads the logs."""

from contextlib import suppress

from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, command, number

_USUAL, _OF_A_PERIOD = 20, 1000
_STYLES = {"warning": "yellow", "error": "red", "critical": "red", "alert": "red", "emergency": "red"}


@command(
    only_prints=True,
    phrases=["grep", "since", "until"],
    lines="How many entries to show of each log. Default: 20, or 1,000 with --since.",
    follow="Go on showing new entries until Ctrl-C. With --json, one document a line.",
    source="Only `app` or only `workers`.",
    level="Only this level and worse, such as `warning`.",
    since='Only from then on: an age such as 15m, 2h or 3d, or a date as the log has it, "2025-01-31 14:00".',
    until="Only up to then.",
    grep="Only entries that contain this text, in any case.",
    release="Only what that release wrote. `current` is the live one.",
)
def logs(
    call: Call,
    lines: str | None = None,
    follow: bool = False,
    source: str | None = None,
    level: str | None = None,
    since: str | None = None,
    until: str | None = None,
    grep: str | None = None,
    release: str | None = None,
) -> int:
    """Show the app's and the workers' logs on every host. Changes nothing."""
    from deployer.client.queues.logs import moment, read
    from deployer.output.reports import show_problem
    from deployer.protocol.failure import Problem
    from deployer.protocol.queues.logs import LEVELS, LogFilter, ReadLogs

    if source not in (None, "app", "workers"):
        raise Failure(f"--source takes `app` or `workers`, not {source!r}.")
    if level and level.lower() not in LEVELS:
        raise Failure(f"--level takes one of {', '.join(LEVELS)}, not {level!r}.")
    if until and follow:
        raise Failure("--until ends where --follow would go on.", "Give one of them.")
    last = (_OF_A_PERIOD if since else _USUAL) if lines is None else int(number("lines", lines, whole=True))
    wanted = LogFilter(level and level.lower(), moment("since", since), moment("until", until), grep, release)
    request = ReadLogs([source] if source else ["app", "workers"], last, follow, wanted)
    shown, problems = [], []
    with suppress(KeyboardInterrupt):
        for host, entry in read(call.project, call.progress, request):
            if isinstance(entry, str):
                problems.append({"host": host, "problem": entry})
                show_problem(call.stderr, Problem(entry), host)
                continue
            document = {"host": host, **vars(entry)}
            shown += [] if follow else [document]
            if not call.json:
                first, *trace = entry.text.split("\n")
                label = (f"{host} {entry.source} | ", "cyan")
                call.terminal.line(
                    label, (first, _STYLES.get(entry.level or "", "")), "".join(f"\n    {each}" for each in trace)
                )
            elif follow:
                call.stdout.json(document, indent=None)
            if call.stdout.outlet.error:  # There is nobody left to follow it for.
                break
    if not follow:
        if not shown:
            call.stderr.line("No entries were found.")
        notes = [f"{host}: {note}" for host, notes in call.progress.notes.items() for note in notes]
        call.print_json({"lines": shown, "problems": problems, "notes": notes})
    return int(bool(problems))
