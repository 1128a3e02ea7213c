"""The action's own steps, run against the lab by a stand-in for GitHub's runner."""

import json
import re

from lab import faults
from lab.action import Runner
from tests.server.checks import assert_all_on
from tests.server.test_settings import OTHER_KEY


def test_the_action_deploys_verifies_and_rolls_back(live, project, tmp_path):
    first = live.current()
    live.supervisor()
    live.wait_for_workers(2, first)
    runner = Runner(project, tmp_path / "runner")
    # As on a runner, the key and the known hosts come from the inputs alone.
    for name in ("id_ed25519", "known_hosts"):
        (project.path / name).unlink()
    project.change()

    log = runner.use().expect(0).stdout.splitlines()
    second = live.current()
    assert_all_on(live, second, 2)
    assert runner.results == {"outcome": "deployed", "release": second, "current": second, "vite-env": None}
    listed = re.findall(rf"^\| (\d+) \| worker\S* \| {second} \| .* \| ready \|", runner.summary, re.M)
    assert (len(listed), set(map(int, listed))) == (2, {worker.pid for worker in live.workers()})
    assert [line.partition(" ")[0] for line in log if line.startswith("::")] == ["::group::Every", "::endgroup::"]
    history = json.loads(live.read(f"{live.path}/.deployer/history.json"))
    assert history["releases"][-1]["by"] == "octo (https://example.com/shop/app/actions/runs/7)"

    faults.answers_500(project)
    assert (
        "\n::error title=deploy%3A rolled_back::web1: http://app.test/up answered 500" in runner.use().expect(2).stdout
    )
    assert (runner.results["outcome"], runner.results["current"]) == ("rolled_back", second)

    # A run that was overtaken, whether it deploys its checkout or an artifact.
    project.git("checkout", "--quiet", "HEAD~2")
    project.git("checkout-index", "--all", f"--prefix={tmp_path}/artifact/")
    for inputs in ({}, {"dir": str(tmp_path / "artifact")}):
        assert "is older than the live one" in runner.use(**inputs).expect(1).stdout
        assert runner.results["outcome"] == "aborted"
    runner.use(command="plan", allow_older="true").expect(0)

    text = '$(touch ran) `touch ran` "; touch ran\n::warning::x'
    for inputs in ({"command": text}, {"stage": text}, {"command": "rollback", "to": text}, {"allow_older": text}):
        assert not re.search(r"^\s*::warning", runner.use(**inputs).expect(1).output, re.M)
    assert "--watch takes a number" in runner.use(watch=text).expect(1).output
    assert not (project.path / "ran").exists()
    assert live.current() == second

    runner.use(command="rollback").expect(0)
    runner.use(command="verify", wait="30").expect(0)
    assert runner.results["current"] == first
    assert_all_on(live, first, 2)

    project.configure({"workers": {"mode": "none"}})
    live.set_env(APP_KEY=OTHER_KEY)
    assert "APP_KEY" in runner.use().expect(1).stdout
    runner.use(accept_settings="true").expect(0)
    assert OTHER_KEY in live.read(f"{live.path}/current/bootstrap/cache/config.php")

    project.git("checkout", "--quiet", "main")
    project.revert()
    project.write("vite.config.js", "")
    project.write(".gitignore", project.read(".gitignore") + "/public/build\n")
    project.commit()
    project.configure({"build": {"local": ["mkdir public/build; echo $VITE_NAME >public/build/manifest.json"]}})
    live.set_env(VITE_NAME="Shop")
    runner.use(command="vite-env").expect(0)
    assets = str(tmp_path / "assets")
    runner.use(command="assets", assets=assets, vite_env=runner.results["vite-env"], ssh_key="").expect(0)
    runner.use(assets=assets).expect(0)  # A second build would fail at its mkdir.
    assert live.get("/build/manifest.json").text == "Shop\n"


def test_an_older_commit_needs_a_persons_word(live, project):
    project.configure({"workers": {"mode": "none"}})
    project.change()
    project.run("deploy").expect(0)
    assert "--allow-older" in project.run("deploy", "--ref", "HEAD~1", env={"CI": "true"}).expect(1).output
    project.git("checkout", "--quiet", "HEAD~1")
    assert "--allow-older" in project.run("deploy").expect(1).output
    assert live.get().version == "v2"
    project.run("deploy", "--allow-older").expect(0)
    assert live.get().version == "v1"
