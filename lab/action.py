"""A stand-in for GitHub's runner, which runs the steps of action.yml in a project."""

import re
import sys
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

from lab.client import Result, Running
from lab.installs import copy_of_source, package_index
from lab.project import Project


class Runner:
    """All that the action installs, and all that the client caches, is in `directory`."""

    def __init__(self, project: Project, directory: Path) -> None:
        self.project, self.directory = project, directory
        source = copy_of_source(directory / "action")
        self.action = yaml.safe_load((source / "action.yml").read_text())
        self.steps: list[dict[str, Any]] = self.action["runs"]["steps"]
        self.inputs = {name: spec.get("default", "") for name, spec in self.action["inputs"].items()}
        self.inputs |= {"ssh-key": project.read("id_ed25519"), "known-hosts": project.read("known_hosts")}
        self.inputs["python"] = sys.executable
        self._output, self._summary = directory / "output", directory / "summary"
        self.env = package_index() | {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(source),
            "GITHUB_ACTOR": "octo",
            "GITHUB_OUTPUT": str(self._output),
            "GITHUB_REPOSITORY": "shop/app",
            "GITHUB_RUN_ID": "7",
            "GITHUB_SERVER_URL": "https://example.com",
            "GITHUB_STEP_SUMMARY": str(self._summary),
            "RUNNER_TEMP": str(directory),
            "XDG_CACHE_HOME": str(directory / "cache"),
        }

    def use(self, **given: str) -> Result:
        """Run the steps until one fails."""
        for step in self.steps:
            result = self.start(step, **given).wait(600)
            if result.code:
                break
        return result

    def start(self, step: dict[str, Any], **given: str) -> Running:
        inputs = self.inputs | {name.replace("_", "-"): value for name, value in given.items()}
        assert inputs.keys() == self.inputs.keys() and "${{" not in step["run"]
        env = self.env | {name: inputs[_named("inputs", text)] for name, text in step["env"].items()}
        env["GITHUB_SHA"] = self.project.git("rev-parse", "HEAD")
        script = self.directory / "step.sh"
        for file, text in (self._output, ""), (self._summary, ""), (script, step["run"]):
            file.write_text(text)
        return self.project.start("--noprofile", "--norc", "-eo", "pipefail", str(script), program="bash", env=env)

    @property
    def results(self) -> dict[str, str | None]:
        """The action's outputs."""
        written = dict(line.split("=", 1) for line in self._output.read_text().splitlines())
        outputs = self.action["outputs"].items()
        return {name: written.get(_named("steps.run.outputs", spec["value"])) for name, spec in outputs}

    @property
    def summary(self) -> str:
        return self._summary.read_text()


def _named(context: str, expression: str) -> str:
    (name,) = re.findall(rf"^\${{{{ {re.escape(context)}\.(\S+) }}}}$", expression)
    return str(name)
