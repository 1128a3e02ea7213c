"""The local build alone, for a deploy that runs elsewhere."""

from pathlib import Path

from deployer.client import stages
from deployer.client.source import build, pipeline, prebuilt, select
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure


def build_into(project: Project, progress: Progress, ref: str | None, target: Path) -> list[str]:
    if target.exists() and any(target.iterdir()):
        raise Failure(f"{target} is not empty.", "Name a new directory, outside the repository.")
    ref = stages.ref_to_deploy(project, progress, ref, None, None)
    recipe = build.recipe(project.config.build, select.from_git(project.root, ref or "HEAD"))
    variables = prebuilt.vite_variables(project, progress) if recipe.reads_env else {}
    with pipeline.prepare(project, progress, ref, None) as prepared:
        return prebuilt.save(prepared.pack(), [*recipe.outputs, *recipe.vite_outputs], variables, target)
