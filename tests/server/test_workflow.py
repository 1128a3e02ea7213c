"""The workflow that `init` writes, job by job, against the lab.

GitHub's runner is a stand-in: it gives each job a fresh clone, and an environment's secrets only to a job that names
it. pipx is one too, and setup-php and Composer are left out. npm and Node are real; the app's build stands in for Vite.
"""

import json
import re
import shutil

import yaml

from lab.client import Running

SOURCE = "git+https://git.example.com/tools/artisan-deployer@0123abc"
BUILD = """
const fs = require('fs');
fs.mkdirSync('public/build/.vite', {recursive: true});
fs.writeFileSync('public/build/.vite/manifest.json', '{}');
fs.writeFileSync('public/build/app.js', process.env.VITE_GREETING ?? 'unset');
fs.appendFileSync(process.env.SEEN, JSON.stringify(process.env) + '\\n');
"""


class Runner:
    def __init__(self, project, directory):
        self.project, self.directory, self.outputs, self.runs = project, directory, {}, 0
        self.workflow = yaml.safe_load(project.read(".github/workflows/deploy.yml"))
        self.secrets = {"DEPLOYER_SSH_KEY": "id_ed25519", "DEPLOYER_KNOWN_HOSTS": "known_hosts"}
        self.secrets = {name: project.read(file) for name, file in self.secrets.items()}
        for name in ("id_ed25519", "known_hosts"):
            (project.path / name).unlink()
        self.commit, self.artifact = project.git("rev-parse", "HEAD"), directory / "artifact"
        (directory / "bin").mkdir(parents=True)
        scripts = {"pipx": f'[ "$*" = "install {SOURCE}" ]', "composer": "", "php": '[ "$*" = "artisan test" ]'}
        for name, script in scripts.items():
            (directory / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (directory / "bin" / name).chmod(0o755)

    def job(self, name):
        """The result of its last command, or of the first that fails."""
        job, self.runs = self.workflow["jobs"][name], self.runs + 1
        temp, workspace = self.directory / f"temp-{self.runs}", self.directory / f"job-{self.runs}"
        temp.mkdir()
        known = {"runner.temp": str(temp), "secrets.COMPOSER_AUTH": "", "inputs.allow-older": ""}
        known |= {f"secrets.{key}": value if "environment" in job else "" for key, value in self.secrets.items()}
        known |= {key: value for key, value in self.outputs.items() if key.split(".")[1] in job.get("needs", [])}

        def filled(text):
            return re.sub(r"\${{ (\S+)(?: \|\| '')? }}", lambda found: known[found[1]], text)

        for step in job["steps"]:
            action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
            if action == "actions/checkout":
                self.project.git("clone", "--quiet", ".", str(workspace))
                self.project.git("-C", str(workspace), "reset", "--quiet", "--hard", self.commit)
            elif action == "actions/upload-artifact":
                hidden = None if given.get("include-hidden-files") else shutil.ignore_patterns(".*")
                shutil.rmtree(self.artifact, ignore_errors=True)
                shutil.copytree(filled(given["path"]), self.artifact, ignore=hidden)
            elif action == "actions/download-artifact":
                shutil.copytree(self.artifact, filled(given["path"]))
            elif "run" in step:
                env = self.project.env | {"CI": "true", "GITHUB_ACTIONS": "true", "RUNNER_TEMP": str(temp)}
                env |= {"GITHUB_OUTPUT": str(temp / "output"), "SEEN": str(self.directory / "seen")}
                env |= {"PATH": f"{self.directory}/bin:{env['PATH']}", "npm_config_update_notifier": "false"}
                env |= {key: filled(value) for key, value in (self.workflow["env"] | step.get("env", {})).items()}
                (temp / "output").write_text("")
                result = Running(["bash", "-ec", step["run"]], workspace, env).wait()
                if result.code:
                    return result
                for line in (temp / "output").read_text().splitlines():
                    known[f"steps.{step.get('id')}.outputs.{line.partition('=')[0]}"] = line.partition("=")[2]
        self.outputs |= {f"needs.{name}.outputs.{key}": filled(text) for key, text in job.get("outputs", {}).items()}
        return result


def test_the_workflow_builds_with_the_servers_settings_and_without_the_key(live, project, tmp_path):
    project.configure({"workers": {"mode": "none"}, "branch": "main"})
    project.write("phpunit.xml", "<phpunit/>")
    project.write("vite.config.js", "")
    project.write("build.js", BUILD)
    project.write("package.json", json.dumps({"scripts": {"build": "node build.js"}}))
    project.write(".gitignore", project.read(".gitignore") + "/public/build\n/node_modules\n")
    live.set_env(VITE_GREETING='"Hello, ${APP_NAME}\'s \\"$(friends)\\""')
    project.run("init", "--workflow", "--source", SOURCE).expect(0)
    project.git("add", "--force", "deploy.toml", "ssh_config")
    project.change()
    runner = Runner(project, tmp_path / "runner")
    jobs = runner.workflow["jobs"]
    assert jobs["deploy"]["needs"] == ["test", "vite-env", "assets"]
    series = live.run("php -r 'echo PHP_MAJOR_VERSION, \".\", PHP_MINOR_VERSION;'").stdout
    assert jobs["test"]["steps"][1]["with"]["php-version"] == series

    for name in ("test", "vite-env", "assets"):
        runner.job(name).expect(0)
    project.change()  # A later push, which has not been tested.
    # As a package that was tampered with might.
    record = json.loads((runner.artifact / "built.json").read_text())
    (runner.artifact / "files/public/index.php").write_text("<?php echo 'taken';")
    (runner.artifact / "built.json").write_text(json.dumps(record | {"files": [*record["files"], "public/index.php"]}))
    runner.job("deploy").expect(0)

    assert live.get().version == "v2"
    assert live.get("/build/app.js").text == 'Hello, Lab\'s "$(friends)"'
    builds = (runner.directory / "seen").read_text().splitlines()
    assert len(builds) == 2  # For the tests, and for the release.
    assert not [build for build in builds if "PRIVATE KEY" in build]

    release = live.current()
    live.set_env(VITE_GREETING="Changed")
    assert "built with another VITE_GREETING than the server has" in runner.job("deploy").expect(1).output
    runner.commit = project.git("rev-parse", "HEAD")
    assert "The assets were built from commit" in runner.job("deploy").expect(1).output
    runner.outputs["needs.vite-env.outputs.values"] = ""
    assert "DEPLOYER_VITE_ENV is empty" in runner.job("assets").expect(1).output
    assert live.current() == release
