"""The command line, as far as it needs no server."""

import ast
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from invoke.collection import Collection
from invoke.tasks import Task

from deployer import tasks
from deployer.client.env_seen import Seen
from deployer.config.load import load
from deployer.output.logfile import LogFile
from deployer.protocol.reports import EXIT_CODES, HostReport, Report, Worker
from lab.client import client_environment

ROOT = Path(__file__).parents[3]
TASKS = Collection.from_module(tasks).tasks
SETTINGS = 'path = "/srv/app"\nhosts = ["web1"]\nssh.config = "no-such-file"\n'


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/artisan").touch()
    return tmp_path / "app"


@pytest.fixture
def run(app):
    def run(*argv, code=0):
        env = client_environment(app.parent)
        done = subprocess.run(argv, cwd=app, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done
        return done.stdout + done.stderr

    return run


def test_the_star_import_gives_tasks_and_nothing_else():
    names = {}
    exec("from deployer.tasks import *", names)
    del names["__builtins__"]
    assert all(isinstance(value, Task) for value in names.values())
    assert {value.name for value in names.values()} == set(TASKS)


def test_own_tasks_stand_beside_ours_and_listing_them_loads_nothing_heavy(app, run):
    shutil.copy(ROOT / "examples/hooks/tasks.py", app)
    listing = run(sys.executable, "-X", "importtime", "-m", "invoke", "--list")
    assert set(re.findall(r"^  ([\w-]+) ", listing, re.MULTILINE)) == {*TASKS, "ship", "test"}
    assert not re.search(r"\| +(paramiko|pydantic|rich|redis|fabric)$", listing, re.MULTILINE)


def test_a_deploy_loads_pydantic_only_after_the_settings_changed(app, run):
    def heavy(settings):
        (app / "deploy.toml").write_text(settings + '[[notify]]\nurl_env = "UNSET"\n')
        imports = run(sys.executable, "-X", "importtime", "-m", "invoke", "deploy", code=1)
        assert "deployer.client.source.pipeline" in imports
        return re.findall(r"\| +(paramiko|pydantic|rich)$", imports, re.MULTILINE)

    (app / "tasks.py").write_text("from deployer.tasks import *\n")
    assert [heavy(SETTINGS), heavy(SETTINGS), heavy(SETTINGS + "keep = 3\n")] == [["pydantic"], [], ["pydantic"]]


def test_assets_names_what_it_built_in_json(app, run):
    build = "mkdir -p public/js && echo building && echo built >public/js/app.js"
    (app / "deploy.toml").write_text(SETTINGS + f'build.local = ["{build}"]\nbuild.include = ["public/js"]\n')
    (app / "composer.json").write_text("{}")
    (app / ".gitignore").write_text("/public/js\n")
    run("sh", "-c", "git init --quiet && git add . && git commit --quiet -m App")

    def assets(*flags, code=0):
        return json.loads(run("sh", "-c", 'deployer assets --json "$@" 2>/dev/null', "-", *flags, code=code))

    assert assets("--to", "../out", "--dry") == {"dry": True} and not (app.parent / "out").exists()
    assert assets("--to", "../out") == {"directory": "../out", "files": ["public/js/app.js"]}
    assert (app.parent / "out/files/public/js/app.js").read_text() == "built\n"
    assert assets("--to", "../out", code=1)["problems"][0]["message"] == "../out is not empty."
    assert assets(code=1)["problems"][0]["message"] == "Give either --to or --vite-env."


@pytest.mark.parametrize("words", [["env-diff", "--file"], ["db-dump", "--file"], ["init", "--workflow", "--source"]])
def test_a_path_in_an_unknown_home_is_an_error_that_names_it(app, run, words):
    (app / "deploy.toml").write_text(SETTINGS)
    assert "~no-such-user/file" in run("deployer", *words, "~no-such-user/file", code=1)


def test_an_account_with_no_home_keeps_nothing_and_leaves_no_tilde_directory(app, monkeypatch):
    """As in a container that is run under a bare uid."""
    for variable in ("HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(app)
    (app / "deploy.toml").write_text(SETTINGS)
    assert load().config.path == "/srv/app" and LogFile("deploy").path is None
    Seen("web1", "/srv/app", app / ".env").agree({"A": "1"})
    assert sorted(file.name for file in app.iterdir()) == ["artisan", "deploy.toml"]


def test_bash_completes_tasks_and_flags(run):
    script = """source <(deployer --print-completion-script bash)
        COMP_WORDS=(deployer env-p); _complete_deployer deployer env-p; echo "${COMPREPLY[*]}"
        COMP_WORDS=(deployer deploy --al); _complete_deployer deployer --al; echo "${COMPREPLY[*]}" """
    assert run("bash", "-c", script) == "env-pull env-push\n--allow-older\n"


def test_init_reads_the_app_and_overwrites_nothing(app, run):
    (app / "composer.json").write_text(json.dumps({"require": {"laravel/horizon": "^5"}}))
    (app / "vite.config.ts").touch()
    (app / ".env.example").write_text("DB_CONNECTION=sqlite\r\n")
    run("git", "init", "--quiet", "--initial-branch=trunk", "..")
    assert "Would write deploy.toml" in run("deployer", "--dry", "init")
    assert not (app / "deploy.toml").exists()

    source = "--source=git+https://git.example.com/deployer@abc"
    assert "Laravel, with Horizon, Vite, SQLite" in run("deployer", "init", "--workflow", source)
    workflow = app.parent / ".github/workflows/deploy.yml"
    assert yaml.safe_load(workflow.read_text())[True]["push"]["branches"] == ["trunk"]
    assert tomllib.loads(run("invoke", "config"))["path"] == "/var/www/example.com"
    # Each commented setting works once its # is gone.
    text = (app / "deploy.toml").read_text()
    (app / "deploy.toml").write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    assert load(app / "deploy.toml", "staging").config.workers.mode == "horizon"

    files = [app / "deploy.toml", app / "tasks.py", workflow]
    for file in files:
        file.write_text(text + "# mine")
    assert run("deployer", "init", "--workflow").count("which exists") == 3
    assert [file.read_text() for file in files] == [text + "# mine"] * 3


def test_no_task_that_changes_something_runs_dry_or_unconfirmed(app, run):
    (app / "deploy.toml").write_text(SETTINGS + "[stages.production]\nconfirm = true\n")
    for words in (["db-dump"], ["lock", "why"], ["down"], ["artisan", "x"], ["run", "x"], ["shell"], ["env-pull"]):
        assert "nothing was changed" in run("deployer", *words, "--dry")
    for words in (["deploy"], ["units", "--install"], ["rollback", "--yes"], ["deploy", "--confirm=staging"]):
        assert "add --confirm production" in run("deployer", *words, "--stage=production", code=1)
    assert "no-such-file" in run("deployer", "up", "--stage=production", "--confirm=production", code=1)


def test_actionlint_accepts_every_workflow_and_its_use_of_the_action(app, run):
    run("git", "init", "--quiet")
    shutil.copy(ROOT / "action.yml", app)
    (app / ".github/workflows").mkdir(parents=True)
    sources = [*ROOT.glob("examples/**/*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    assert len(sources) >= 4
    for file in sources:
        run("actionlint", str(file))
        # Only for a local action does it check the inputs and outputs.
        (app / ".github/workflows" / file.name).write_text(file.read_text().replace("./.artisan-deployer", "./"))
    run("actionlint")
    verify = app / ".github/workflows/verify.yml"
    verify.write_text(verify.read_text().replace("wait:", "wiat:"))
    assert '"wiat" is not defined' in run("actionlint", code=1)


def test_the_docs_list_every_task_outcome_field_and_input():
    page = (ROOT / "docs/reference/commands.md").read_text()
    assert set(re.findall(r"^\| `([a-z-]+)[` ]", page.partition("## Flags")[0], re.MULTILINE)) == set(TASKS)
    assert all(f"| {code} | `{outcome}` |" in page for outcome, code in EXIT_CODES.items())
    for model in (Report, HostReport, Worker):
        assert [name for name in model.__dataclass_fields__ if f"`{name}`" not in page] == []
    action, page = (
        yaml.safe_load((ROOT / "action.yml").read_text()),
        (ROOT / "docs/reference/github-actions.md").read_text(),
    )
    assert [name for name in [*action["inputs"], *action["outputs"]] if f"`{name}`" not in page] == []


def test_every_example_is_listed_and_used_by_a_test():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    for file in (ROOT / "examples").glob("*/*.*"):
        assert f"]({file.parent.name})" in (ROOT / "examples/README.md").read_text()
        assert file.suffix in (".toml", ".yml") or f"{file.parent.name}/{file.name}" in tests
        if file.suffix == ".py":
            ast.parse(file.read_text())


def test_help_puts_every_task_under_a_job_with_the_everyday_ones_first(run):
    shown = run("deployer", "--help")
    listed = re.findall(r"(?m)^  ([a-z-]+) ", shown)
    assert sorted(listed) == sorted(TASKS) and listed[:2] == ["deploy", "rollback"]
    assert "Other:" not in shown, "Give the new task a place in deployer/cli.py."
    assert max(map(len, shown.splitlines())) <= 80 and run("deployer") == shown
    assert "--from-stage" in run("deployer", "--help", "deploy")
