"""Asking the servers what they have and what they lack, and showing it."""

from dataclasses import asdict
from typing import NamedTuple

from deployer.client.hosts import Hosts
from deployer.client.init import nginx
from deployer.config.load import Project
from deployer.output.plans import describe_workers
from deployer.output.progress import Progress
from deployer.output.reports import show_problem
from deployer.output.terminal import Terminal
from deployer.protocol import envfile
from deployer.protocol.cuts import read_text
from deployer.protocol.failure import Problem
from deployer.protocol.needs import CheckNeeds, Needs
from deployer.protocol.plan import DescribeServer, Server

_ASKED = ("APP_URL", "DB_", "DATABASE_URL", "MYSQL_ATTR_", "REDIS_", "QUEUE_CONNECTION", "CACHE_", "SESSION_DRIVER")


class Seen(NamedTuple):
    server: Server
    needs: Needs

    @property
    def problems(self) -> list[Problem]:
        return [*self.server.problems, *(problem for need in self.needs.needs for problem in need.problems)]

    def as_dict(self) -> dict[str, object]:
        site = self.needs.nginx
        return {
            "problems": list(map(asdict, self.problems)),
            "needs": list(map(asdict, self.needs.needs)),
            "nginx": site and {"file": site.file, "text": nginx.block(site)},
        }


def look(project: Project) -> dict[str, Seen]:
    files = [project.root / name for name in ("composer.json", "composer.lock")]
    composer = {file.name: file.read_text("utf-8", "replace") for file in files if file.is_file()}
    with Hosts(project, Progress()) as hosts:
        servers = hosts.call(DescribeServer())
        settings = {} if all(server.has_env for server in servers.values()) else _local_settings(project)
        needs = hosts.call(CheckNeeds(composer, settings))
    return {host: Seen(server, needs[host]) for host, server in servers.items()}


def _local_settings(project: Project) -> dict[str, str]:
    """Of the file that `env-push` will send, only what the checks read."""
    settings = envfile.expanded(read_text(str(project.env_file)))
    return {name: value for name, value in settings.items() if name.startswith(_ASKED)}


def show(terminal: Terminal, host: str, seen: Seen) -> None:
    facts = seen.server
    live = f"release {facts.current} is live" if facts.current else "nothing is live"
    tool = f" (deployed by {facts.tool})" if facts.tool and facts.current else ""
    workers = ", ".join(describe_workers(facts.workers))
    terminal.line((host, "bold"), f": PHP {facts.php or 'not found'}; {live}{tool}; workers: {workers}")
    for need in seen.needs.needs:
        if need.found:
            terminal.line(("ok    ", "green"), f"{need.name:<9} {need.found}")
    if unchecked := [need.name for need in seen.needs.needs if not need.found and not need.problems]:
        terminal.line(("note  ", "yellow"), f"Not checked, and left to the deploy: {', '.join(unchecked)}.")
    for problem in seen.problems:
        show_problem(terminal, problem, host)
    if site := seen.needs.nginx:
        terminal.line()
        for line in nginx.advice(site):
            terminal.line((f"# {line}", "dim"))
        terminal.line(nginx.block(site), "\n")
