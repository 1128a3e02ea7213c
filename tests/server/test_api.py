"""The Python API, the pytest fixture, and the examples that need a server."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from lab import SITE
from tests.server.checks import assert_all_on

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = """
import json, deployer

try:
    deployer.deploy()
except deployer.Failure as failure:
    refusal = failure.fix
rehearsed = deployer.rehearse()
assert (rehearsed.ok, rehearsed.action) == (True, "rehearse")
reports = [deployer.deploy(confirm="yes"), deployer.verify(), deployer.rollback("deploy.toml", confirm="yes")]
assert [isinstance(report, deployer.Report) and report.ok for report in reports] == [True] * 3
print(json.dumps([refusal, *(report.as_dict() for report in reports), deployer.status(only=["web1"]).as_dict()]))
"""


def example(name):
    return (EXAMPLES / name).read_text().replace("/var/www/example.com", SITE)


def settings_of(name):
    return tomllib.loads(example(f"{name}/deploy.toml")) | {"hosts": ["web1"]}


def start_supervisor(server, name):
    server.supervisor(autostart=False)
    server.write("/etc/supervisor/conf.d/worker.conf", example(name))
    server.run("supervisorctl update")


def test_the_api_returns_the_reports_and_prints_nothing(live, project):
    first = live.current()
    start_supervisor(live, "supervisor/worker.conf")
    live.wait_for_workers(2, first)
    project.configure(settings_of("supervisor") | settings_of("hooks") | {"confirm": True})
    stand_in = r"\Illuminate\Support\Facades\Artisan::command('icons:cache', fn () => 0);"
    project.write("routes/console.php", f"{project.read('routes/console.php')}\n{stand_in}\n")
    project.commit()

    result = project.run("-c", SCRIPT, program="python").expect(0)

    refusal, deployed, verified, rolled_back, status = json.loads(result.stdout)
    assert (refusal, result.stderr) == ("Pass confirm='yes'.", "")
    assert deployed["release"] == verified["release"] == live.releases()[-1] != rolled_back["release"]
    assert f"release-{deployed['release']}" in project.git("tag")
    assert_all_on(live, first, 2)
    assert {worker["pid"] for worker in status["hosts"][0]["workers"]} == {worker.pid for worker in live.workers()}
    assert rolled_back.keys() == project.run("verify", "--json").expect(0).json.keys()


def test_the_testinfra_example_passes_until_the_workers_fall_behind(live, project):
    live.write("/etc/systemd/system/example-worker@.service", example("systemd/example-worker@.service"))
    live.run("systemctl enable --now example-worker@1 example-worker@2")
    live.wait_for_workers(2)
    project.configure(settings_of("systemd"))
    project.run("deploy").expect(0)
    shutil.copy(EXAMPLES / "testinfra/test_site.py", project.path.parent)
    arguments = ["-p", "deployer.pytest_plugin", "../test_site.py", "--hosts=ssh://web1", "--ssh-config=ssh_config"]
    assert "3 passed" in project.run(*arguments, program="pytest").expect(0).stdout

    live.run(f"ln -sfn releases/{live.releases()[0]} {SITE}/current", user="deploy")
    failed = project.run(*arguments, "-k", "workers", program="pytest").expect(1).stdout
    assert "AssertionError: Not verified" in failed and "stale" in failed


@pytest.mark.usefixtures("live")
def test_the_horizon_example_deploys(server, project):
    project.use_horizon()
    project.configure({"workers": {"mode": "none"}})
    project.run("deploy").expect(0)
    start_supervisor(server, "horizon/horizon.conf")
    project.configure(settings_of("horizon"))
    workers = project.run("verify", "--wait=60", "--json").expect(0).json["hosts"][0]["workers"]
    assert {worker["kind"] for worker in workers} == {"horizon", "horizon:supervisor", "horizon:work"}
