"""Reused assets equal a fresh build's. `npm` is a stand-in, whose output is all that it reads."""

import itertools
import os
import random
import subprocess

import pytest

from deployer.client.source import build_inputs
from deployer.client.source.pipeline import prepare
from deployer.config.load import load
from deployer.output.progress import Progress

SETTINGS = 'hosts = ["deploy@web.invalid"]\npath = "/var/www/app"\n[build]\ninclude = ["public/dist"]\n'
NPM = """#!/bin/bash
echo run >> "$CALLS"
mkdir -p public/dist
bash build.sh > public/dist/app.css
"""
# As Tailwind scans, as a plugin lists the translations, and as a bundler reads the environment.
BUILD = """shopt -s globstar nullglob
cat resources/**/*.* app/Livewire/**/*.php lang/*/*.php config/theme.php .env.productio[n]
echo "${VITE_HOST-} ${BRAND-}"
"""
FILES = {
    ".gitignore": "/public/dist\n/.env.production\n/resources/generated.js\n/deploy.toml\n",
    "build.sh": BUILD,
    "tailwind.config.js": "content: ['./app/Livewire/**/*.php']",
    **dict.fromkeys(["app/User.php", "config/theme.php", "config/app.php", "lang/en/a.php", "resources/app.js"], "0"),
}
READ = [
    "resources/views/home.blade.php",
    "resources/app.js",
    "resources/generated.js",
    "app/Livewire/Forms/Search.php",
    "lang/de/a.php",
    "config/theme.php",
    ".env.production",
    "$VITE_HOST",
    "$BRAND",
]
UNREAD = ["app/User.php", "app/Models/New.php", "config/app.php", "composer.lock", "$SHLVL"]


@pytest.fixture
def build(app, write, commit, tmp_path, monkeypatch):
    """Commits changes, and gives the output that a deploy would send, and whether npm ran."""
    write(tmp_path, {"bin/npm": NPM})
    (tmp_path / "bin/npm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(app, {**FILES, "deploy.toml": SETTINGS + 'local = ["npm run build"]\n'})

    commits = itertools.count()

    def build(changes=(), uncommitted=()):
        for name, text in dict(changes).items():
            monkeypatch.setenv(name[1:], text) if name[0] == "$" else write(app, {name: text})
        commit(write(app, {"app/Count.php": str(next(commits))}))
        write(app, dict(uncommitted))
        write(tmp_path, {"calls": ""})
        with prepare(load(app / "deploy.toml"), Progress(), None, None) as prepared:
            return prepared.pack().read("public/dist/app.css"), bool((tmp_path / "calls").read_text())

    return build


def fresh(app):
    return subprocess.check_output(["bash", "build.sh"], cwd=app)


@pytest.mark.parametrize("seed", [15])
def test_a_seeded_history(seed, build, app):
    build()
    for step, name in enumerate(random.Random(seed).sample(READ + UNREAD, len(READ + UNREAD))):
        assert build({name: f"<{step}>"}) == (fresh(app), name in READ), name


@pytest.mark.parametrize(
    "setup",
    [
        {"build.sh": "git log -1 --format=%H | rev"},
        {"build.sh": "printenv | grep ^DEPLOY_COM | cut -c 15-21"},
        {"build.sh": "cat artisan"},
        {"build.sh": "echo $RANDOM >> resources/app.js"},
        {"package.json": '{"dependencies": {"ui": "file:../ui"}}'},
        {"deploy.toml": SETTINGS + 'local = ["npm run build", "./upload || true"]'},
        {"deploy.toml": SETTINGS + 'local = ["npm run build"]\nreuse = false'},
    ],
)
def test_builds_that_always_run(setup, build):
    build(setup)
    assert build({"app/User.php": "1"})[1]


def test_all_php_counts_where_access_times_are_not_kept(build, monkeypatch):
    monkeypatch.setattr(build_inputs, "_is_armed", lambda _: True)  # A stand-in for a noatime mount.
    build()
    assert b"<new>" in build({"config/theme.php": "<new>"})[0]


def test_a_clean_checkouts_build_is_reused_unless_the_copy_is_damaged(build, tmp_path):
    built, _ = build(uncommitted={"app/User.php": "1"})
    assert build() == (built, False)
    [kept] = tmp_path.glob("cache/**/app.css")
    kept.write_text("damaged")
    assert build() == (built, True)
