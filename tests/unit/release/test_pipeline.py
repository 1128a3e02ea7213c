import subprocess
import sys

import pytest

from deployer.client.source.pipeline import prepare
from deployer.config.load import load
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure

SETTINGS = 'hosts = ["deploy@web.invalid"]\npath = "/var/www/app"\n'
LOADED = """
import sys
from deployer.client import deploy, plan
early = [name for name in sys.modules if name.startswith(("deployer.client.source.", "deployer.protocol.files"))]
from deployer.client.source import select
select.from_directory(".")
print(*sorted(name.rpartition(".")[2] for name in early), "pathspec" in sys.modules)
"""


@pytest.fixture
def project_with(app, write, commit):
    def project_with(build, files=()):
        commit(write(app, {"deploy.toml": f"{SETTINGS}[build]\n{build}", **dict.fromkeys(files, "")}))
        return load(app / "deploy.toml")

    return project_with


def test_a_dry_run_names_the_build_that_a_deploy_runs(project_with, app):
    project = project_with('local = ["cp input made"]\ninclude = ["made"]\nexclude = ["input"]', ["input"])
    with prepare(project, Progress(), None, None, dry_run=True) as prepared:
        assert (prepared.commands, prepared.unbuilt, prepared.obstacle) == (["cp input made"], ["made"], None)
        assert prepared.pack().paths() == ["artisan"]
    assert not (app / "made").exists()
    with prepare(project, Progress(), None, None) as prepared:
        assert prepared.pack().paths() == ["artisan", "made"]


def test_mix_gets_the_servers_settings_and_none_of_this_machines(project_with, app, write, monkeypatch):
    monkeypatch.setenv("DEPLOYER_VITE_ENV", '{"MIX_HOST": "example.com"}')
    write(app, {".git/info/exclude": ".env\n", ".env": "MIX_ONLY_HERE=localhost\n"})
    script = "test $MIX_HOST = example.com && test ! -e .env && touch made"
    project = project_with(f'local = ["{script}"]\ninclude = ["made"]', ["webpack.mix.js"])
    with prepare(project, Progress(), None, None) as prepared:
        assert "made" in prepared.pack().paths()


def test_a_dry_run_names_the_obstacle_that_stops_a_deploy(project_with, app, write):
    write(app, {"vite.config.js": "resolve('vendor/tightenco/ziggy')"})
    project = project_with('local = ["true"]')
    with prepare(project, Progress(), None, None, dry_run=True) as prepared:
        assert "reads from vendor/" in prepared.obstacle.message
    with pytest.raises(Failure, match="reads from vendor/"), prepare(project, Progress(), None, None):
        pass


def test_with_nothing_to_build_the_source_is_not_read_before_the_hosts_connect(project_with):
    with prepare(project_with(""), Progress(), "nope", None) as prepared, pytest.raises(Failure, match="no commit"):
        prepared.pack()


def test_later_stages_and_pathspec_load_only_when_needed(app):
    loaded = subprocess.check_output([sys.executable, "-c", LOADED], cwd=app, text=True)
    assert loaded.split() == ["pipeline", "supply", "vite", "False"]
