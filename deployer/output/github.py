"""What GitHub Actions shows: a folded log, annotations, the job's summary and the step's outputs."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deployer.output.reports import as_typed, last_line, problems_of, worker_table
from deployer.output.terminal import Terminal, inert
from deployer.protocol.failure import Problem
from deployer.protocol.reports import Report


def _is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def announce(terminal: Terminal, report: Report, log: Path | None) -> None:
    if not _is_running():
        return
    if log:  # The runner is thrown away, and its log file with it.
        terminal.raw("::group::Every command and its output")
        with suppress(OSError):
            terminal.line(log.read_text("utf-8", "replace").rstrip())
        terminal.raw("::endgroup::")
    problems = [] if report.ok else problems_of(report)
    _annotate(terminal, f"{report.action}: {report.outcome}", problems)
    lines = [f"### {report.action}: {markdown(report.outcome)}", "", markdown(last_line(report)), ""]
    headings, rows = worker_table(report)
    if rows:
        table = [headings, ["---"] * len(headings), *([markdown(cell) for cell in row] for row in rows)]
        lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    notes = dict.fromkeys([*report.notes, *(note for host in report.hosts for note in host.notes)])
    _append("GITHUB_STEP_SUMMARY", [*lines, *_listed(problems), *(f"- {markdown(note)}" for note in notes)])
    live = {host.current for host in report.hosts}
    _set_outputs(outcome=report.outcome, release=report.release, current=live.pop() if len(live) == 1 else None)


def announce_failure(terminal: Terminal, task: str, problems: Sequence[tuple[str, Problem]]) -> None:
    """For a task that has no report."""
    if _is_running():
        _annotate(terminal, task, problems)
        _append("GITHUB_STEP_SUMMARY", [f"### {task}: aborted", "", *_listed(problems)])
        _set_outputs(outcome="aborted", release=None, current=None)


def markdown(text: str) -> str:
    """One line that renders as it reads."""
    return re.sub(r"[\\`*_\[\]<>|&~!#$@]", lambda found: f"&#{ord(found[0])};", " ".join(inert(text).split()))


def _listed(problems: Sequence[tuple[str, Problem]]) -> list[str]:
    return [f"- **Error** {markdown(_words(host, problem))}" for host, problem in problems]


def _words(host: str, problem: Problem) -> str:
    return "\n".join(filter(None, [f"{host}: {problem.message}" if host else problem.message, as_typed(problem.fix)]))


def _annotate(terminal: Terminal, title: str, problems: Sequence[tuple[str, Problem]]) -> None:
    for host, problem in problems:
        text = inert(_words(host, problem)).replace("%", "%25").replace("\n", "%0A")
        terminal.raw(f"::error title={title.replace(':', '%3A')}::{text}")


def _set_outputs(**outputs: str | None) -> None:
    _append("GITHUB_OUTPUT", [f"{name}={' '.join(inert(value or '').split())}" for name, value in outputs.items()])


def _append(variable: str, lines: Sequence[str]) -> None:
    if path := os.environ.get(variable):
        with suppress(OSError), open(path, "a", encoding="utf-8") as file:  # The exit code must stay the deploy's.
            file.writelines(f"{line}\n" for line in lines)
