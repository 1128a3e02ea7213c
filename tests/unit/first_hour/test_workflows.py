"""What `init --workflow` writes for apps of each shape, where it installs from, and our own release."""

import io
import json
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from deployer.client.init import app as apps
from deployer.client.init import origin
from deployer.client.init.workflow import Workflow
from deployer.config.load import Project, validate
from deployer.output.terminal import Terminal
from deployer.protocol.failure import Failure
from lab.client import client_environment

ROOT = Path(__file__).parents[3]
VITE = {"vite.config.js": "", "package.json": "{}", "phpunit.xml": "<phpunit/>"}
ALL_JOBS = ["test", "vite-env", "assets", "deploy"]


def git(directory, *arguments):
    env = client_environment(directory.parent)
    return subprocess.run(
        ["git", *arguments], cwd=directory, env=env, check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize(
    ("files", "settings", "jobs", "texts"),
    [
        ({}, {}, ["deploy"], []),
        (VITE | {"package-lock.json": ""}, {}, ALL_JOBS, ["cache: npm", "npm ci", '"my app/package-lock.json"']),
        (VITE | {"pnpm-lock.yaml": "", ".nvmrc": "24"}, {}, ALL_JOBS, ["cache: pnpm", "node-version-file"]),
        (VITE | {"bun.lock": "", ".env.example": "DB_CONNECTION=mysql"}, {}, ALL_JOBS, ["image: mysql", "bun run"]),
        (VITE | {".env.example": "DB_CONNECTION=pgsql"}, {"build": {"vite": False}}, ["test", "deploy"], ["5432"]),
        ({"yarn.lock": ""}, {"build": {"local": ["yarn prod"]}}, ["assets", "deploy"], ["cache: yarn"]),
        ({"webpack.mix.js": ""}, {"build": {"local": ["npm run prod"]}}, ALL_JOBS[1:], ["DEPLOYER_VITE_ENV"]),
        ({".gitattributes": "*.png filter=lfs"}, {"confirm": True}, ["deploy"], ["lfs: true", "--confirm live"]),
    ],
)
def test_the_workflow_fits_the_app_and_keeps_the_key_from_its_packages(tmp_path, files, settings, jobs, texts):
    root = tmp_path / "repository/my app"
    root.mkdir(parents=True)
    git(root.parent, "init", "--quiet")
    for name, text in {"artisan": "", **files}.items():
        (root / name).write_text(text)
    project = Project(root, validate("test", {"path": "/srv/app", "hosts": ["web1"], **settings}), "live")
    text = Workflow(apps.read(root), project, "deploy.toml", "./tools/a.whl", "8.3").text()

    subprocess.run([Path(sys.executable).with_name("actionlint"), "-"], input=text, text=True, check=True)
    written = yaml.safe_load(text)["jobs"]
    assert list(written) == jobs
    assert written["deploy"].get("needs", []) == jobs[:-1]
    assert [each for each in [*texts, "--stage live"] if each not in text] == []
    for name, job in written.items():
        has_key, steps = name in ("vite-env", "deploy"), json.dumps(job["steps"])
        assert ("environment" in job, "DEPLOYER_SSH_KEY" in steps) == (has_key, has_key)
        assert not (has_key and any(word in steps for word in ("setup-node", "composer install", "actions/cache")))


def test_a_branch_that_only_adds_the_files_is_not_the_one_to_deploy(tmp_path):
    (tmp_path / "artisan").touch()
    git(tmp_path, "init", "--quiet", "--initial-branch=master")
    git(tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-m", "Start")
    git(tmp_path, "switch", "--create", "add-deployer")
    assert apps.read(tmp_path).branch == "master"
    git(tmp_path, "branch", "--delete", "master")
    assert apps.read(tmp_path).branch == "add-deployer"


def from_git(url, **more):
    return {"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}, **more}


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (from_git("https://git.example.com/a/b"), "git+https://git.example.com/a/b@abc"),
        (from_git("https://me:${TOKEN}@git.example.com:8443/a/b"), "git+https://git.example.com:8443/a/b@abc"),
        (from_git("ssh://git@git.example.com:22/a/b.git"), "git+https://git.example.com/a/b.git@abc"),
        (from_git("https://example.com/b", subdirectory="c"), "git+https://example.com/b@abc#subdirectory=c"),
        ({"url": "https://example.com/a.whl", "archive_info": {}}, "https://example.com/a.whl"),
        ({"url": "file:///tmp/a.whl", "archive_info": {}}, None),
        ({"url": "file:///no/such/checkout", "dir_info": {}}, None),
        ({}, None),
    ],
)
def test_the_source_is_where_pip_got_it(record, source):
    assert origin.installed_from(record) == source


def test_a_checkout_names_its_remote_once_the_commit_is_there(tmp_path):
    checkout = tmp_path / "a checkout"
    checkout.mkdir()
    record = {"url": checkout.as_uri(), "dir_info": {}}
    git(checkout, "init", "--quiet")
    git(checkout, "commit", "--allow-empty", "--message=Start")
    assert origin.installed_from(record) is None
    git(checkout, "remote", "add", "origin", "git@git.example.com:a/b.git")
    assert origin.installed_from(record) is None
    git(checkout, "update-ref", "refs/remotes/origin/main", "HEAD")
    commit = git(checkout, "rev-parse", "HEAD").strip()
    assert origin.installed_from(record) == f"git+https://git.example.com/a/b.git@{commit}"


def test_a_given_source_must_be_in_a_runners_reach(tmp_path):
    (tmp_path / "a.whl").touch()
    assert origin.requirement(str(tmp_path / "a.whl"), tmp_path) == "./a.whl"
    assert origin.requirement("https://example.com/a.git@v1", tmp_path) == "git+https://example.com/a.git@v1"
    for source in (str(ROOT), "deployer", "git+https://me:secret@example.com/a", "https://example.com/${{secrets.A}}"):
        with pytest.raises(Failure) as raised:
            origin.requirement(source, tmp_path)
        assert "me:secret" not in raised.value.message


def test_it_asks_at_a_terminal_when_it_came_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(origin, "installed_from", lambda record: None)
    ours, theirs = pty.openpty()
    with open(ours, "wb", 0) as keyboard, open(theirs) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        keyboard.write(b" https://git.example.com/a.git \n")
        screen = io.StringIO()
        assert origin.choose(None, tmp_path, Terminal(screen)) == "git+https://git.example.com/a.git"
    assert screen.getvalue().startswith("Where shall the workflow install")


def test_a_release_needs_its_version_a_changelog_and_a_licence(tmp_path):
    (tmp_path / "deployer").mkdir()
    (tmp_path / "deployer/__init__.py").write_text('__version__ = "1.2.0"\n')
    (tmp_path / "CHANGELOG.md").write_text("## Unreleased\n## 1.2.0rc1\n")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "a"\n')
    shutil.copy(ROOT / "README.md", tmp_path)
    argv = [sys.executable, ROOT / ".github/build-release", "v1.3.0", "https://git.example.com/a/b"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["The", "CHANGELOG.md", "pyproject.toml"]
    assert not (tmp_path / "dist").exists()
