"""What a deploy would do."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from deployer import operations
from deployer.agent.failure import Failure
from deployer.agent.wire import Message
from deployer.client.source import pipeline, supply
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.remote.conductor import Conductor
from deployer.reports import Problem

if TYPE_CHECKING:
    from deployer.client.source.files import Source

_MOST_COMMITS = 200
_MIGRATIONS_SENT_UNASKED = 5  # The pending ones are mostly among them, which spares a round trip.


@dataclass(frozen=True)
class HostPlan:
    host: str
    seen: bool = False
    current: str | None = None
    commit: str | None = None
    commits: list[str] | None = None  # None when the live commit is not known here.
    dropped_commits: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    bytes: int = 0
    migrations: list[Message] | None = None  # None when the database could not be asked.
    workers: list[Message] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cannot_hold: str = ""  # Why requests could not wait for a migration that breaks both releases.


@dataclass(frozen=True)
class Plan:
    commit: str | None
    subject: str
    build: list[str]
    hooks: list[str]
    hosts: list[HostPlan]
    problems: list[Problem]
    notes: list[str]

    @property
    def obstacles(self) -> list[tuple[str, Problem]]:
        return [("", each) for each in self.problems] + [(on.host, each) for on in self.hosts for each in on.problems]

    @property
    def ok(self) -> bool:
        return not self.obstacles

    def as_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


def make(
    project: Project,
    progress: Progress,
    *,
    ref: str | None = None,
    directory: str | None = None,
    batch: int = 0,
    maintenance: bool = False,
    allow_older: bool = False,
    accept_settings: bool = False,
    discard_edits: bool = False,
) -> Plan:
    operations.require_one_source(ref, directory)
    operations.composer_options(project)
    options: Message = {"allow_older": operations.may_be_older(ref, allow_older), "maintenance": maintenance}
    options |= {"batch": batch, "accept_settings": accept_settings, "discard_edits": discard_edits}
    with (
        Conductor(project, progress, "extras.survey:plan", options) as conductor,
        pipeline.prepare(project, progress, ref, directory, dry_run=True) as prepared,
    ):
        source = prepared.pack()
        problems = [Problem(**vars(prepared.obstacle))] if prepared.obstacle else []
        for note in source.notes:
            progress.event("", {"event": "note", "text": note})
        composer = project.config.build.composer
        migrations = [path for path in source.paths() if path.endswith(".php") and "migration" in path.lower()]
        dated = [path for path in migrations if PurePosixPath(path).name[0].isdigit()]
        newest = sorted(dated, key=lambda path: PurePosixPath(path).name)[-_MIGRATIONS_SENT_UNASKED:]
        facts = {
            "migrations": dict.fromkeys(migrations) | _texts(source, newest),
            "needs_composer": not source.has("vendor/autoload.php"),
            "has_composer": source.has(composer or "composer.phar"),
        }
        if facts["needs_composer"] and not source.has("composer.lock"):
            problems.append(Problem("The source has no composer.lock.", "Commit it."))
        conductor.post("source", supply.describe(source) | facts)
        for host in conductor.sessions:
            threading.Thread(target=supply.serve, args=(conductor, source, host, lambda *_: None), daemon=True).start()
        results = conductor.finish(partial(_texts, source))
    hosts = [_host_plan(host, result, source, prepared.unbuilt, progress) for host, result in results.items()]
    hooks = [
        f"{moment} {step}{', local' * hook.local}: {hook.run}"
        for hook in project.config.hooks
        for moment, step in (("before", hook.before), ("after", hook.after), ("on", hook.on))
        if step
    ]
    notes = progress.notes.get("", [])
    return Plan(source.commit, source.subject, list(prepared.commands), hooks, hosts, problems, notes)


def _texts(source: "Source", paths: Sequence[str]) -> dict[str, str]:
    contents = zip(paths, source.contents(paths), strict=True)
    return {path: b"".join(chunks).decode(errors="replace") for path, chunks in contents}


def _host_plan(host: str, result: Message, source: "Source", unbuilt: Sequence[str], progress: Progress) -> HostPlan:
    if "problem" in result:
        return HostPlan(host, problems=[Problem(**result["problem"])])
    commits, dropped = _between(source, result["commit"])
    return HostPlan(
        host,
        True,
        result["current"],
        result["commit"],
        commits,
        dropped,
        result["changed"],
        [path for path in result["removed"] if not f"{path}/".startswith(tuple(f"{top}/" for top in unbuilt))],
        result["bytes"],
        result["migrations"],
        result["workers"],
        [Problem(**problem) for problem in result["problems"]],
        progress.notes.get(host, []),
        result["cannot_hold"],
    )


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
