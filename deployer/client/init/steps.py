"""Look, write what is missing, and say what comes next."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from deployer.client.init import app as apps
from deployer.client.init import files, origin, survey
from deployer.client.init.survey import Seen
from deployer.client.init.workflow import Workflow
from deployer.client.source import git
from deployer.config.load import Project, load, validate
from deployer.output.reports import as_typed
from deployer.output.terminal import Terminal
from deployer.protocol.failure import Failure

_EXAMPLE_HOST, _EXAMPLE_PATH = "deploy@example.com", "/var/www/example.com"


class Wishes(NamedTuple):
    settings_file: Path
    stage: str | None
    only: str | None
    host: str | None
    path: str | None
    ssh_config: str | None
    workflow: bool
    source: str | None
    dry: bool


def start(terminal: Terminal, wishes: Wishes) -> dict[str, object]:
    settings_file, path = wishes.settings_file, wishes.path
    app = apps.read(settings_file.parent)
    if bool(wishes.host) != bool(path):
        raise Failure("--host and --path go together.", "Run `invoke init --host deploy@web1 --path /var/www/example`.")
    if wishes.source and not wishes.workflow:
        raise Failure("--source says where the workflow installs from.", "Add --workflow.")
    if wishes.stage and not settings_file.exists():
        raise Failure(f"There is no {settings_file.name} with that stage yet.", "Leave out --stage the first time.")
    hosts = [name.strip() for name in (wishes.host or _EXAMPLE_HOST).split(",") if name.strip()]
    if path and path.startswith(os.path.expanduser("~/")):
        terminal.line(("note ", "yellow"), f"If your shell made {path} out of ~/, put it in quotes: '~/...'.")
    workflow_file = (app.repository or app.root) / ".github/workflows/deploy.yml"
    is_workflow_new = wishes.workflow and not os.path.lexists(workflow_file)
    source = origin.choose(wishes.source, app.repository or app.root, terminal) if is_workflow_new else ""
    # A failure to log in comes before anything is written, so that the same command can be tried again.
    target = _target(wishes, hosts)
    seen = survey.look(target) if target else {}
    uses = {"Horizon": app.uses_horizon, "Vite": app.uses_vite, "SQLite": app.uses_sqlite}
    found = [name for name, is_used in uses.items() if is_used] + [build.name for build in app.builds]
    terminal.line(("app", "bold"), ": Laravel", f", with {', '.join(found)}" if found else "")
    for name, each in seen.items():
        survey.show(terminal, name, each)

    servers = {name: each.server for name, each in seen.items() if name in hosts}
    texts = {settings_file: files.settings(app, path or _EXAMPLE_PATH, hosts, wishes.ssh_config, servers)}
    texts[app.root / "tasks.py"] = files.TASKS
    workflow = _workflow(app, wishes, texts[settings_file], source, seen) if is_workflow_new else None
    if wishes.workflow:
        texts[workflow_file] = workflow.text() if workflow else ""
    written = [file for file, text in texts.items() if _write(terminal, file, text, wishes.dry)]
    steps = [] if seen or settings_file not in written else [f"Set `path` and `hosts` in {settings_file.name}."]
    steps += _next_steps(app, seen, wishes.stage) + (_workflow_steps(workflow) if workflow else [])
    terminal.line()
    for number, step in enumerate(steps, 1):
        terminal.line(("Next: " if number == 1 else "      ", "bold"), f"{number}. {as_typed(step)}")
    return {
        "written": [] if wishes.dry else list(map(str, written)),
        "kept": [str(file) for file in texts if file not in written],
        "uses": found,
        "hosts": [{"host": name, **asdict(each.server), **each.as_dict()} for name, each in seen.items()],
    }


def _target(wishes: Wishes, hosts: list[str]) -> Project | None:
    """The servers that were named, or else those of an earlier run."""
    if wishes.path:
        config = validate("init", {"path": wishes.path, "hosts": hosts, "ssh": {"config": wishes.ssh_config}})
        return Project(wishes.settings_file.parent, config, wishes.stage)
    if not wishes.settings_file.exists():
        return None
    project = load(wishes.settings_file, wishes.stage, [wishes.only] if wishes.only else [])
    return None if project.config.hosts[0].ssh == _EXAMPLE_HOST else project


def _workflow(app: apps.App, wishes: Wishes, new_settings: str, source: str, seen: Mapping[str, Seen]) -> Workflow:
    file = wishes.settings_file
    if file.exists():
        project = load(file, wishes.stage)
    else:
        project = Project(app.root, validate(file.name, tomllib.loads(new_settings)))
    php = next((each.server.php for each in seen.values() if each.server.php), None)
    return Workflow(app, project, file.name, source, php and ".".join(php.split(".")[:2]))


def _workflow_steps(workflow: Workflow) -> list[str]:
    steps = [
        f"On GitHub, give the environment `{workflow.environment}` the secrets DEPLOYER_SSH_KEY and "
        "DEPLOYER_KNOWN_HOSTS. As secrets of the repository, they would be in every job's reach.",
        f"Check that a runner can install {workflow.source}.",
    ]
    return steps + ([] if workflow.phpunit else ["The workflow runs no tests, since there is no phpunit.xml."])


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


def _next_steps(app: apps.App, seen: Mapping[str, Seen], stage: str | None) -> list[str]:
    servers, flag = [each.server for each in seen.values()], f" --stage {stage}" if stage else ""
    steps = [] if app.repository else ["Commit the app to git: a deploy sends a commit."]
    if any(each.problems for each in seen.values()):
        steps.append(f"Mend the errors above, and check again: `invoke init{flag}`.")
    file = f".env.{stage or 'production'}"
    # Laravel's own .gitignore has .env.production, and no other stage's.
    if app.repository and git.run(
        str(app.root), "ls-files", "--others", "--exclude-standard", "--", f":(literal){file}"
    ):
        steps.append(f"Add {file} to .gitignore, before its secrets are committed.")
    if not servers or not all(server.has_env for server in servers):
        put = f"Put the server's settings in {file}, out of git, and upload them"
        steps.append(f"{f'Upload {file}' if (app.root / file).exists() else put}: `invoke env-push{flag}`.")
    steps.append(f"Release the app: `invoke deploy{flag}`. To look first: `invoke plan{flag}`.")
    if servers and not app.has_no_queue and not any(server.workers for server in servers):
        steps.append(f"Set up the workers: `invoke units --install{flag}`. Then prove them: `invoke verify{flag}`.")
    return steps
