"""A site that an earlier artisan-deployer left. That version really runs, taken from this repository's history."""

import json
import subprocess
from pathlib import Path

from lab import SITE, faults
from tests.server.test_settings import NO_WORKERS, assert_writes_to, move_database

FIRST_RELEASE = "2045ff6"


def checked_out(commit, directory):
    """The environment in which `invoke` runs that commit's code."""
    repository = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", commit, "deployer"], cwd=repository, capture_output=True)
    assert archive.returncode == 0, f"This test needs a full clone: {archive.stderr.decode()}"
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(directory)}


def test_a_site_that_the_first_release_deployed_opens_rolls_back_and_deploys(server, project, tmp_path):
    earlier = checked_out(FIRST_RELEASE, tmp_path / "earlier")
    project.configure({"migrate": {"grace": 0}, **NO_WORKERS})
    project.run("deploy", env=earlier).expect(0)
    faults.drop_column(project)
    second = project.run("deploy", "--json", env=earlier).expect(0).json["release"]
    project.change()
    project.run("deploy", env=earlier).expect(0)
    project.write(".env.production", move_database(server, "moved.sqlite"))
    project.run("env-push", env=earlier).expect(0)
    (project.path / ".env.production").unlink()
    project.configure({"migrate": None})
    assert json.loads(server.read(f"{SITE}/.deployer/history.json"))["version"] == 1

    listed = project.run("releases", "--json").expect(0).json["hosts"][0]["releases"]
    assert [release["status"] for release in listed] == ["passed"] * 4
    project.run("verify").expect(0)

    project.run("rollback").expect(0)
    assert (server.get().release, server.get().version) == (second, "v1")
    assert_writes_to(server, "moved.sqlite")
    assert "drop_legacy_from_notes" in project.run("rollback").expect(1).output

    project.change()
    project.run("deploy").expect(0)
    assert server.get().version == "v3"
    assert_writes_to(server, "moved.sqlite")
