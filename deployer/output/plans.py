"""A plan, for people."""

from collections import Counter
from collections.abc import Mapping, Sequence

from deployer.output.reports import show_problem
from deployer.output.terminal import Terminal
from deployer.protocol.plan import FoundWorker, HostPlan, Plan, RollbackPlan

_MOST_LISTED = 8


def show_plan(terminal: Terminal, plan: Plan, in_full: bool) -> None:
    def section(title: str, lines: Sequence[str], most: int = _MOST_LISTED + 1) -> None:
        shown = list(lines) if in_full or len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most} more"]
        for index, line in enumerate(shown):
            terminal.line((f"  {'' if index else title:<12}", "dim"), line.replace("\n", "; "))

    terminal.line(("Deploy ", "bold"), f"{plan.commit[:8]} {plan.subject}" if plan.commit else "a directory")
    section("build", [f"{command} (not run now; its output is not counted)" for command in plan.build])
    section("hooks", plan.hooks)
    for host in filter(lambda host: host.seen, plan.hosts):
        terminal.line()
        live = f"{host.current}{f' ({host.commit[:8]})' if host.commit else ''}" if host.current else "nothing"
        terminal.line((host.host, "bold"), f": {live} is live")
        if host.current:
            unknown = ["not known: this repository lacks the live commit"]
            section("commits", unknown if host.commits is None else host.commits or ["none are new"])
        section("takes back", host.dropped_commits)
        section("files", _files(host))
        section("migrations", _migrations(host), most=3000)
        section("workers", describe_workers(host.workers))
    terminal.line()
    for name, problem in plan.obstacles:
        show_problem(terminal, problem, name)
    verdict = ("We see nothing that would stop it.", "bold green") if plan.ok else ("A deploy would stop.", "bold red")
    terminal.line(verdict, " Nothing was changed.")


def show_rollback_plan(terminal: Terminal, hosts: Mapping[str, RollbackPlan]) -> bool:
    """Whether nothing is known to stop it."""
    for name, plan in hosts.items():
        if plan.target:
            commit = f" ({plan.commit[:8]} {plan.subject})" if plan.commit else ""
            move = "stay on" if plan.target == plan.current else f"go from {plan.current} back to"
            terminal.line((name, "bold"), f" would {move} {plan.target}{commit}.")
        if plan.migrations:
            terminal.line(("  These migrations would stay: ", "dim"), ", ".join(plan.migrations))
        for problem in plan.problems:
            show_problem(terminal, problem, name)
    terminal.line("--dry: nothing was changed.")
    return not any(plan.problems for plan in hosts.values())


def _files(host: HostPlan) -> list[str]:
    total = f"{len(host.changed)} to send, {host.bytes / 1000:,.1f} kB; {len(host.removed)} to remove"
    paths = [*(f"+ {path}" for path in host.changed), *(f"- {path}" for path in host.removed)]
    return [total, *(paths if host.current else [])]


def _migrations(host: HostPlan) -> list[str]:
    if host.migrations is None:
        return ["not known"]
    moments = {
        "before_switch": "before the switch",
        "held": f"after the switch; requests cannot be held, because {host.cannot_hold}"
        if host.cannot_hold
        else "after the switch, with traffic held",
        "after_switch": "after the switch",
        "after_proof": "last, once the release is proven",
    }
    lines = []
    for moment, words in moments.items():
        due = [each for each in host.migrations if each.when == moment]
        lines += [f"{words}:"] if due else []
        for each in due:
            lines += [
                f"  {each.name}",
                *([f"    {each.kind.replace('_', ' ')}: {each.reason}"] if host.current else []),
            ]
    return [*lines, "less any that the database already has"] if lines and not host.current else lines or ["none"]


def describe_workers(workers: Sequence[FoundWorker]) -> list[str]:
    counted = Counter((worker.kind, worker.started_by) for worker in workers)
    lines = [
        f"{count} x {kind}" + (f" under {manager}" if manager else "") for (kind, manager), count in counted.items()
    ]
    return lines or ["none"]
