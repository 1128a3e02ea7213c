"""Reports, for people."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from deployer.output.terminal import Cell, Terminal, state_cell
from deployer.protocol.failure import Problem, naming_host
from deployer.protocol.reports import Report

if TYPE_CHECKING:
    from deployer.protocol.site import Releases

_OUTCOME_STYLES = {"deployed": "bold green", "unproven": "bold yellow", "rolled_back": "bold yellow"}
_DONE = {"rollback": "Rolled back", "verify": "Verified", "env-push": "Pushed"}
_QUEUE_KINDS = ("queue:work", "horizon:work", "queue:listen")


def show_problem(terminal: Terminal, problem: Problem, host: str = "") -> None:
    terminal.line(("error ", "bold red"), naming_host(host, problem.message).replace("\n", "\n      "))
    for line in problem.detail.splitlines():
        terminal.line((f"      | {line}", "dim"))
    if problem.fix:
        terminal.line(("fix   ", "bold"), as_typed(problem.fix).replace("\n", "\n      "))


def as_typed(advice: str) -> str:
    """Whoever runs the `deployer` script may have no `invoke`, as after a pipx install."""
    return advice.replace("`invoke ", "`deployer ") if Path(sys.argv[0]).name == "deployer" else advice


def problems_of(report: Report) -> list[tuple[str, Problem]]:
    """Each with its host. A host that only stopped for another's sake has nothing to add."""
    found = [("", problem) for problem in report.problems]
    found += [(host.host, problem) for host in report.hosts for problem in host.problems]
    return [(host, problem) for host, problem in found if not problem.elsewhere] or found[:1]


def worker_table(report: Report) -> tuple[list[str], list[list[str]]]:
    headings = ["host", "pid", "worker", "release", "cwd", "state", "evidence"]
    rows = [
        [host.host, str(row.pid or "-"), row.pool, row.release or "-", row.cwd or "-", row.state, row.evidence]
        for host in report.hosts
        for row in host.workers
    ]
    first = 0 if len(report.hosts) > 1 else 1
    return headings[first:], [row[first:] for row in rows]


def show_report(terminal: Terminal, report: Report, log: Path | None) -> None:
    headings, rows = worker_table(report)
    if rows:
        terminal.line()
        styled: list[list[Cell]] = [[*row[:-2], state_cell(row[-2]), row[-1]] for row in rows]
        terminal.table(headings, styled)
    terminal.line()
    for host, problem in problems_of(report):
        show_problem(terminal, problem, host)
    if log and not report.ok:
        terminal.line((f"log   {log}", "dim"))
    terminal.line((last_line(report), _OUTCOME_STYLES.get(report.outcome, "bold red")))


def _what_is_live(report: Report) -> str:
    by_release: dict[str, list[str]] = {}
    for host in report.hosts:
        state = f"{host.current or 'nothing'} is live" if host.seen else "we did not see what is live"
        by_release.setdefault(state, []).append(host.host)
    return "; ".join(f"{state} on {', '.join(hosts)}" for state, hosts in by_release.items())


def ready_workers(report: Report) -> int:
    return sum(row.state == "ready" and row.kind in _QUEUE_KINDS for host in report.hosts for row in host.workers)


def _what_is_proven(report: Report) -> str:
    ready = ready_workers(report)
    checks = [host.health for host in report.hosts if host.health]
    if not checks:
        web = "the web tier was not checked"
    else:
        web = "the web tier answers from it" if all(check.release for check in checks) else "the web tier is healthy"
    workers = f"{ready} {'worker runs' if ready == 1 else 'workers run'} it" if ready else "there were no workers"
    if not ready and (others := sum(row.state == "ready" for host in report.hosts for row in host.workers)):
        workers = f"{others} {'daemon runs' if others == 1 else 'daemons run'} it"
    return f"{web}, and {workers}"


def last_line(report: Report) -> str:
    live = _what_is_live(report)
    why = next((problem.message.splitlines()[0] for _, problem in problems_of(report)), "")
    match report.outcome:
        case "deployed" if report.action == "rehearse":
            return f"Rehearsed in {report.seconds:.1f} s: it passed, and {live}."
        case "aborted" if report.action == "rehearse":
            return f"The rehearsal failed, and {live}."
        case "deployed" if report.action == "restart":
            count = sum(row.state == "ready" for host in report.hosts for row in host.workers)
            proven = f"{count} new {'process runs' if count == 1 else 'processes run'} it"
            return f"Restarted in {report.seconds:.1f} s: {live}; {proven}."
        case "aborted" if report.action == "restart":
            return f"Not restarted: {live}."
        case "deployed":
            return (
                f"{_DONE.get(report.action, 'Deployed')} in {report.seconds:.1f} s: {live}; {_what_is_proven(report)}."
            )
        case "rolled_back":
            return f"Rolled back: {live}; {_what_is_proven(report)}. {report.release} failed."
        case "aborted" if report.action == "verify":
            return f"Not verified: {live}. {why}"
        case "aborted":
            return f"Stopped before the switch: {live}."
        case "unproven":
            return f"Unproven: {live}. {why}"
        case "needs_attention":
            return f"Needs attention: {live}. {why}"


def show_releases(terminal: Terminal, hosts: Mapping[str, "Releases"]) -> None:
    for name, host in hosts.items():
        releases = [release for release in host.releases if release.on_disk]
        terminal.line((name, "bold"))
        rows: list[list[Cell]] = [
            [
                ("live", "green") if release.id == host.current else "",
                release.id,
                release.status + ", env-push" * bool(release.copy_of) + ", rolled back" * release.rolled_back,
                time.strftime("%Y-%m-%d %H:%M", time.localtime(release.created_at)),
                (release.commit or "-")[:8],
                release.author or "-",
                release.by or "-",
                release.subject,
            ]
            for release in releases
        ]
        if rows:
            terminal.table(["", "release", "status", "deployed", "commit", "author", "by", "subject"], rows)
        else:
            terminal.line("No releases yet.")
