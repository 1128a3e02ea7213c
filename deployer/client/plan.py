"""What a deploy would do."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from deployer.client import deploy, stages
from deployer.client.hosts import HostFailure, Hosts
from deployer.client.source import pipeline, supply
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.events import Note
from deployer.protocol.failure import Failure, Problem
from deployer.protocol.plan import HostPlan, MakePlan, Offer, Plan, ReadSource
from deployer.protocol.releasing import Options

if TYPE_CHECKING:
    from deployer.client.source.files import Source

_MOST_COMMITS = 200
_MIGRATIONS_SENT_UNASKED = 5  # The pending ones are mostly among them, which spares a round trip.


def make(
    project: Project,
    progress: Progress,
    ref: str | None,
    directory: str | None,
    options: Options,
    from_stage: str | None = None,
) -> Plan:
    options = replace(deploy.completed(project, ref, directory, options), composer_auth="", secrets=[])
    ref = stages.ref_to_deploy(project, progress, ref, directory, from_stage)
    with Hosts(project, progress) as hosts, ExitStack() as stack:
        calls = hosts.start(MakePlan(options))
        prepared = stack.enter_context(pipeline.prepare(project, progress, ref, directory, dry_run=True))
        source = prepared.pack()
        problems = [prepared.obstacle.as_problem()] if prepared.obstacle else []
        for note in source.notes:
            progress.event("", Note(note))
        composer = project.config.build.composer
        migrations = [path for path in source.paths() if path.endswith(".php") and "migration" in path.lower()]
        dated = [path for path in migrations if PurePosixPath(path).name[0].isdigit()]
        newest = sorted(dated, key=lambda path: PurePosixPath(path).name)[-_MIGRATIONS_SENT_UNASKED:]
        texts: dict[str, str | None] = {**dict.fromkeys(migrations), **_texts(source, newest)}
        needs_composer = not source.has("vendor/autoload.php")
        if needs_composer and not source.has("composer.lock"):
            problems.append(Problem("The source has no composer.lock.", "Commit it."))
        hosts.answer_with(ReadSource, lambda request: _texts(source, request.paths))
        hosts.post(
            "source", Offer(supply.describe(source), texts, needs_composer, source.has(composer or "composer.phar"))
        )
        supply.tell_ancestry(hosts, source, project.root)
        for host in hosts.each:
            threading.Thread(target=supply.serve, args=(source, host, lambda *_: None), daemon=True).start()
        results = hosts.wait(calls)
    plans = [_host_plan(host, result, source, prepared.unbuilt, progress) for host, result in results.items()]
    hooks = [
        f"{moment} {step}{', local' * hook.local}: {hook.run}"
        for hook in project.config.hooks
        for moment, step in (("before", hook.before), ("after", hook.after), ("on", hook.on))
        if step
    ]
    notes = progress.notes.get("", [])
    return Plan(source.commit, source.subject, list(prepared.commands), hooks, plans, problems, notes)


def _texts(source: "Source", paths: Sequence[str]) -> dict[str, str]:
    contents = zip(paths, source.contents(paths), strict=True)
    return {path: b"".join(chunks).decode(errors="replace") for path, chunks in contents}


def _host_plan(
    host: str, plan: HostPlan | HostFailure, source: "Source", unbuilt: Sequence[str], progress: Progress
) -> HostPlan:
    if isinstance(plan, HostFailure):
        return HostPlan(host, problems=[plan.problem])
    plan.commits, plan.dropped_commits = _between(source, plan.commit)
    plan.removed = [path for path in plan.removed if not f"{path}/".startswith(tuple(f"{top}/" for top in unbuilt))]
    plan.notes = progress.notes.get(host, [])
    return plan


def _between(source: "Source", live: str | None) -> tuple[list[str] | None, list[str]]:
    """The commits that would go live, and those that are live and would no longer be."""
    from deployer.client.source import git

    if not live or not source.commit:
        return None, []
    try:
        arguments = ("--left-right", f"--max-count={_MOST_COMMITS}", "--format=%m%h %s", "--end-of-options")
        lines = git.run(source.directory, "log", "--no-show-signature", *arguments, f"{live}...{source.commit}", "--")
    except Failure:  # A shallow clone, or a commit that was never fetched.
        return None, []
    sides = {side: [line[1:] for line in lines.split("\n") if line.startswith(side)] for side in "<>"}
    return sides[">"], sides["<"]
