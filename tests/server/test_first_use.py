"""The guide's own commands, read from its page: from a wheel and two empty servers to a rollback."""

import json
import re
import shlex
import subprocess
import sys

from lab import SITE, wait_until
from lab.installs import ROOT, copy_of_source, package_index
from lab.server import ENV
from tests.server.checks import assert_all_on

GUIDE = (ROOT / "docs/guide/getting-started.md").read_text()
# ssh finds its config by the account, not by HOME, so the lab's is named.
IN_THE_LAB = {
    "--host deploy@example.com": "--host web1 --ssh-config ssh_config",
    "deploy@example.com": "web1",
    "deploy@staging.example.com": "web2",
    "/var/www/example.com": SITE,
}
JOB = r"""<?php

namespace App\Jobs;

class SendInvoice implements \Illuminate\Contracts\Queue\ShouldQueue
{
    public function handle()
    {
        cache()->forever('sent', config('invoices.from') ?? throw new \RuntimeException('The mail has no sender.'));
    }
}
"""
ROUTES = r"""
Route::get('/invoice', function () { dispatch(new \App\Jobs\SendInvoice()); });
Route::get('/state', fn () => ['sent' => cache('sent'), 'from' => config('invoices.from'), 'app' => config('app.name'),
    'failed' => app('db')->table('failed_jobs')->count()]);
"""


def in_the_lab(text):
    for example, own in IN_THE_LAB.items():
        text = text.replace(example, own)
    return text


def shape(line):
    return re.sub(r"\s+", " ", re.sub(r"\b[\da-f-]{36}\b|\d[\d.:,]*", "N", line)).strip()


class Reader:
    def __init__(self, project):
        self.project = project
        self.unread = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", GUIDE))

    def follow(self, heading):
        """Each command must exit 0, and print the last line that the page shows for it."""
        assert heading == next(name for name, text in self.unread.items() if "\n$ " in text)
        text = in_the_lab(self.unread.pop(heading))
        for settings in re.findall(r"(?s)```toml\n(.*?)```", text):
            self.project.write("deploy.toml", self.project.read("deploy.toml") + settings)
        for command, shown in re.findall(r"(?ms)^\$ ([^\n]+)\n(.*?)(?=^\$ |^```)", text):
            program, *arguments = shlex.split(command)
            printed = self.project.run(*arguments, program=program).expect(0).output
            print(f"$ {command}\n{printed}")
            for last in [line for line in shown.splitlines() if line.strip("… ")][-1:]:
                assert shape(last) in map(shape, printed.splitlines())


def pip(project, *arguments):
    env = package_index() | {"GIT_ALLOW_PROTOCOL": "file", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    project.run("-m", "pip", *map(str, arguments), program=sys.executable, env=env, timeout=600).expect(0)


def state(server):
    return json.loads(server.get("/state").text)


def test_the_readme_starts_as_the_guide_does():
    commands = re.search(r"(?s)```sh\n(deployer init .*?)```", (ROOT / "README.md").read_text())[1].splitlines()
    assert commands == re.findall(r"(?m)^\$ ((?:deployer|invoke) .*)", GUIDE)[: len(commands)]


def test_a_week_by_the_guide_with_no_other_login(lab, project, tmp_path, monkeypatch):
    production, staging = servers = lab.fleet(2)
    for server in servers:
        server.run(f"rm -r {SITE}/shared")
        server.allow_sudo()
    for name in ("deploy.toml", "tasks.py"):
        (project.path / name).unlink()
    project.replace(".git/info/exclude", "/deploy.toml\n", "/.env.*\n")
    project.write("app/Jobs/SendInvoice.php", JOB)
    project.write("config/invoices.php", "<?php return ['from' => env('MAIL_FROM_ADDRESS')];")
    project.write("routes/web.php", project.read("routes/web.php") + ROUTES)
    project.commit()
    settings = re.sub("DB_DATABASE=.*\n", "", ENV)  # As Laravel has it: SQLite, with no path given.
    project.write(".env.production", settings)
    project.write(".env.staging", settings.replace("APP_NAME=Lab", "APP_NAME=Staging"))

    venv, source = tmp_path / "venv", copy_of_source(tmp_path / "source")
    shipped = {path.relative_to(source) for path in (source / "deployer").rglob("*")}
    for arguments in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Start"]:
        project.git("-C", str(source), *arguments)
    pip(project, "wheel", "--no-deps", "-w", tmp_path, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["--python", venv / "bin/python", "install", "--no-compile"]
    pip(project, *install, *tmp_path.glob("*.whl"))
    project.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    [packages] = venv.glob("lib/*/site-packages")
    assert [path for path in shipped if not (packages / path).exists()] == []
    assert "deployer.pytest_plugin" in next(packages.glob("artisan*/entry_points.txt")).read_text()

    reader = Reader(project)
    with monkeypatch.context() as patch:
        for server in servers:
            patch.setattr(server, "container", None)  # From here on, the test is only a visitor.
        for heading in ("Set up the app", "Deploy", "Start the workers"):
            reader.follow(heading)
        first = production.get().release
        project.migration("add_title_to_notes", "Schema::table('notes', fn ($t) => $t->text('title')->nullable());")
        project.change()
        reader.follow("Try a change on staging")
        assert [(server.get().version, state(server)["app"]) for server in servers] == [
            ("v1", "Lab"),
            ("v2", "Staging"),
        ]

        project.change()
        reader.follow("Promote it")
        assert (production.get().version, state(production)["app"]) == ("v2", "Lab")

        assert production.get("/invoice").status == 200
        wait_until(lambda: state(production)["failed"] == 1, what="the job to fail")
        reader.follow("Change a setting")
        assert [state(server)["from"] for server in servers] == ["billing@example.com", None]
        assert state(production)["sent"] is None
        reader.follow("Retry the job")
        wait_until(lambda: state(production)["sent"], what="the job to run")

        reader.follow("Roll back")
    assert not [heading for heading, text in reader.unread.items() if "\n$ " in text]
    assert state(production) == {
        "sent": "billing@example.com",
        "from": "billing@example.com",
        "app": "Lab",
        "failed": 0,
    }
    assert production.get().version == "v1"
    assert_all_on(production, first, 2)
    assert production.get("/notes").status == 200

    # A wheel on this machine is out of a runner's reach. A git URL is not, and it deploys as well.
    assert "Add --source" in project.run("init", "--workflow").expect(1).output
    url = "https://git.example.com/artisan-deployer"
    project.git("config", "--global", f"url.{source.as_uri()}.insteadOf", url)
    pip(project, *install, "--force-reinstall", "--no-deps", f"git+{url}")
    project.run("init", "--workflow").expect(0)
    commit = project.git("-C", str(source), "rev-parse", "HEAD")
    assert f'DEPLOYER_SOURCE: "git+{url}@{commit}"' in project.read(".github/workflows/deploy.yml")
    project.run("deploy", "--stage", "staging", program="deployer").expect(0)
    assert staging.get().version == "v3"
    assert_all_on(staging, staging.current(), 2)
