"""The action's own steps, run against the lab by a stand-in for GitHub's runner."""

import json
import re
import sys

import yaml

from lab import faults
from tests.server.checks import assert_all_on
from tests.server.installs import copy_of_source, package_index
from tests.server.test_settings import OTHER_KEY


class Runner:
    def __init__(self, project, directory):
        self.project, self.directory = project, directory
        self.source = copy_of_source(directory / "action")
        self.action = yaml.safe_load((self.source / "action.yml").read_text())
        self.inputs = {name: spec.get("default", "") for name, spec in self.action["inputs"].items()}
        self.inputs |= {"ssh-key": project.read("id_ed25519"), "known-hosts": project.read("known_hosts")}
        self.inputs["python"] = sys.executable
        # As on a runner, the key and the known hosts come from the inputs alone.
        for name in ("id_ed25519", "known_hosts"):
            (project.path / name).unlink()

    def use(self, **given):
        inputs = self.inputs | {name.replace("_", "-"): value for name, value in given.items()}
        assert inputs.keys() == self.inputs.keys()
        files = {name: self.directory / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        env = package_index() | {name: str(file) for name, file in files.items()}
        env |= {"GITHUB_ACTIONS": "true", "CI": "true", "GITHUB_ACTION_PATH": str(self.source)}
        env |= {"GITHUB_SHA": self.project.git("rev-parse", "HEAD"), "GITHUB_RUN_ID": "7", "GITHUB_ACTOR": "octo"}
        env |= {"GITHUB_SERVER_URL": "https://example.com", "GITHUB_REPOSITORY": "shop/app"}
        env["RUNNER_TEMP"] = str(self.directory)
        for file in files.values():
            file.write_text("")
        for step in self.action["runs"]["steps"]:
            assert "${{" not in step["run"]
            own = {name: inputs[re.fullmatch(r"\${{ inputs\.(\S+) }}", text)[1]] for name, text in step["env"].items()}
            (self.directory / "step.sh").write_text(step["run"])
            shell = ["--noprofile", "--norc", "-eo", "pipefail", str(self.directory / "step.sh")]
            result = self.project.run(*shell, program="bash", env=env | own, timeout=600)
            if result.code:
                break
        written = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
        named = {
            name: re.fullmatch(r"\${{ steps\.run\.outputs\.(\S+) }}", spec["value"])[1] for name, spec in self.outputs
        }
        self.results = {name: written.get(key) for name, key in named.items()}
        self.summary = files["GITHUB_STEP_SUMMARY"].read_text()
        return result

    @property
    def outputs(self):
        return self.action["outputs"].items()


def test_the_action_deploys_verifies_and_rolls_back(live, project, tmp_path):
    first = live.current()
    live.supervisor()
    live.wait_for_workers(2, first)
    runner = Runner(project, tmp_path / "runner")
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
