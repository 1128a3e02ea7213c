"""Look, write what is missing, and say what comes next."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from deployer.client.hosts import ask_hosts
from deployer.client.init import app as apps
from deployer.client.init import files
from deployer.config.load import Project, validate
from deployer.output.plans import describe_workers
from deployer.output.progress import Progress
from deployer.output.reports import as_typed, show_problem
from deployer.output.terminal import Terminal
from deployer.protocol.failure import Failure
from deployer.protocol.plan import DescribeServer, Server


def start(
    terminal: Terminal,
    settings_file: Path,
    host: str | None,
    path: str | None,
    ssh_config: str | None,
    workflow: bool,
    dry: bool,
) -> dict[str, object]:
    app = apps.read(settings_file.parent)
    if bool(host) != bool(path):
        raise Failure("--host and --path go together.", "Run `invoke init --host deploy@web1 --path /var/www/example`.")
    hosts = [name.strip() for name in (host or "deploy@example.com").split(",") if name.strip()]
    if path and path.startswith(f"{Path.home()}/"):
        terminal.line(("note ", "yellow"), f"If your shell made {path} out of ~/, put it in quotes: '~/...'.")
    seen = _survey(app.root, hosts, path, ssh_config) if path else {}
    uses = {"Horizon": app.uses_horizon, "Vite": app.uses_vite, "SQLite": app.uses_sqlite}
    found = [name for name, is_used in uses.items() if is_used]
    terminal.line(("app", "bold"), ": Laravel", f", with {', '.join(found)}" if found else "")
    for name, facts in seen.items():
        _show_server(terminal, name, facts)

    texts = {settings_file: files.settings(app, path or "/var/www/example.com", hosts, ssh_config, seen)}
    texts[app.root / "tasks.py"] = files.TASKS
    if workflow:
        texts[(app.repository or app.root) / ".github/workflows/deploy.yml"] = files.workflow(app, settings_file)
    written = [file for file, text in texts.items() if _write(terminal, file, text, dry)]
    steps = [] if seen or settings_file not in written else [f"Set `path` and `hosts` in {settings_file.name}."]
    steps += _next_steps(app, seen)
    if workflow:
        steps.append("For the workflow: fill in OWNER, and add the secrets DEPLOYER_SSH_KEY and DEPLOYER_KNOWN_HOSTS.")
    terminal.line()
    for number, step in enumerate(steps, 1):
        terminal.line(("Next: " if number == 1 else "      ", "bold"), f"{number}. {as_typed(step)}")
    kept = [str(file) for file in texts if file not in written]
    hosts_seen = [{"host": name, **asdict(facts)} for name, facts in seen.items()]
    return {"written": [] if dry else list(map(str, written)), "kept": kept, "uses": found, "hosts": hosts_seen}


def _survey(root: Path, hosts: list[str], path: str, ssh_config: str | None) -> dict[str, Server]:
    config = validate("init", {"path": path, "hosts": hosts, "ssh": {"config": ssh_config}})
    # It raises before anything is written, so that the same command can be tried again.
    return ask_hosts(Project(root, config), Progress(), DescribeServer())


def _show_server(terminal: Terminal, host: str, facts: Server) -> None:
    live = f"release {facts.current} is live" if facts.current else "nothing is live"
    tool = f" (deployed by {facts.tool})" if facts.tool and facts.current else ""
    workers = ", ".join(describe_workers(facts.workers))
    terminal.line((host, "bold"), f": PHP {facts.php or 'not found'}; {live}{tool}; workers: {workers}")
    for problem in facts.problems:
        show_problem(terminal, problem, host)


def _write(terminal: Terminal, file: Path, text: str, dry: bool) -> bool:
    name = os.path.relpath(file)
    if os.path.lexists(file):
        lacks_tasks = text == files.TASKS and "deployer" not in file.read_text(errors="replace")
        advice = " Add `from deployer.tasks import *` to it." if lacks_tasks else ""
        terminal.line(f"Kept {name}, which exists.{advice}")
        return False
    if not dry:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text)
    terminal.line(f"{'Would write' if dry else 'Wrote'} {name}.")
    return True


def _next_steps(app: apps.App, seen: Mapping[str, Server]) -> list[str]:
    steps = [] if app.repository else ["Commit the app to git: a deploy sends a commit."]
    if not seen or not all(facts.has_env for facts in seen.values()):
        steps.append("Put the server's settings in .env.production, out of git, and upload them: `invoke env-push`.")
    steps.append("Release the app: `invoke deploy`. To look first: `invoke plan`.")
    if seen and not app.has_no_queue and not any(facts.workers for facts in seen.values()):
        steps.append("Set up the queue workers: `invoke units --install`. Then prove them: `invoke verify`.")
    return steps
