"""What a new user does, from a wheel in an empty environment to proven workers on an empty server."""

import re
import shlex
import subprocess
import sys

import pytest

from lab import SITE
from lab.server import ENV
from tests.server.checks import assert_all_on
from tests.server.installs import ROOT, copy_of_source, package_index


@pytest.mark.stock
def test_five_commands_from_a_wheel_to_a_verified_deploy(server, project, tmp_path):
    server.run(f"rm -r {SITE}/shared")
    server.allow_sudo()
    for name in ("deploy.toml", "tasks.py"):
        (project.path / name).unlink()
    project.write(".gitignore", project.read(".gitignore") + "/.env.production\n")
    project.commit()
    # As Laravel has it: SQLite, with no path given.
    project.write(".env.production", re.sub("DB_DATABASE=.*\n", "", ENV))

    venv, source = tmp_path / "venv", copy_of_source(tmp_path / "source")
    pip = ["-m", "pip", "--disable-pip-version-check"]
    project.run(
        *pip, "wheel", "--no-deps", "-w", str(tmp_path), str(source), program="python", env=package_index()
    ).expect(0)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [wheel] = tmp_path.glob("*.whl")
    install = [*pip, "--python", str(venv / "bin/python"), "install", "--no-compile", str(wheel)]
    project.run(*install, program="python", env=package_index(), timeout=600).expect(0)
    project.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"

    page = (ROOT / "README.md").read_text()
    commands = re.search(r"```sh\n(deployer init .*?)```", page, re.DOTALL)[1]
    # ssh finds its config by the account, not by HOME, so the lab's is named.
    commands = commands.replace("deploy@example.com", "web1 --ssh-config ssh_config").replace(
        "/var/www/example.com", SITE
    )
    assert len(commands.splitlines()) <= 5
    for program, *arguments in map(shlex.split, commands.splitlines()):
        result = project.run(*arguments, program=program).expect(0)
        print(result)

    assert re.search(r"^Verified .* 2 workers run it\.$", result.stdout, re.MULTILINE)
    assert_all_on(server, server.releases()[0], 2)
    assert server.wait_for_job(server.dispatch()).end
    assert server.get("/notes").status == 200
    shipped = {path.name for path in venv.glob("lib/*/site-packages/deployer/**/*")}
    assert {path.name for path in (source / "deployer").rglob("*")} <= shipped
    assert "deployer.pytest_plugin" in next(venv.glob("lib/*/site-packages/artisan*/entry_points.txt")).read_text()
