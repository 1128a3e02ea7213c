"""The main job, under each process manager."""

import subprocess
import sys
from pathlib import Path

import pytest

from lab import CURRENT, SITE, Traffic, faults
from tests.server.checks import assert_all_on, states

ROOT = Path(__file__).parents[2]


@pytest.fixture
def site(live):
    live.supervisor(count=1)
    live.systemd(count=1)
    live.wait_for_workers(2)
    return live


@pytest.mark.stock
def test_ten_deploys_and_a_rollback_under_traffic_lose_nothing(site, project):
    releases = [site.current()]
    with Traffic(site, requests=8, jobs=2) as traffic:
        for action in [*["deploy"] * 10, "rollback"]:
            version = project.change()
            report = project.run(action, "--json").expect(0).json
            releases.append(report["release"])
            # Read at once: exit 0 says that they are there already.
            workers = site.workers()
            assert [worker.cwd for worker in workers] == [f"{SITE}/releases/{releases[-1]}"] * 2
            assert {worker.pid for worker in workers} == {row["pid"] for row in report["hosts"][0]["workers"]}
            assert action == "rollback" or site.get("/").version == version
    assert traffic.problems == {}
    assert releases[-1] == releases[-3] == site.get("/").release
    assert site.releases() == releases[-6:-1]


@pytest.mark.parametrize("manager", ["supervisor", "systemd"])
def test_workers_that_crash_roll_the_release_back(live, project, manager):
    getattr(live, manager)()
    live.wait_for_workers(2)
    live.allow_sudo("/usr/bin/supervisorctl, /usr/bin/systemctl, /usr/bin/journalctl")
    before = live.current()
    faults.workers_crash(project)
    with Traffic(live) as traffic:
        result = project.run("deploy").expect(2)
        assert [worker.release for worker in live.workers()] == [before] * 2
    assert traffic.problems == {}
    assert_all_on(live, before, 2)
    assert "Worker crashed on purpose" in result.stdout
    assert result.stdout.splitlines()[-1].startswith(f"Rolled back: {before} is live")


def test_bad_releases_are_caught_before_any_worker_restarts(site, project):
    before, pids = site.current(), {worker.pid for worker in site.workers()}
    faults.answers_500(project)
    assert "Request failed on purpose" in project.run("deploy").expect(2).stdout
    project.revert()

    faults.syntax_error(project)
    switched = site.run(f"stat -c %z {CURRENT}").stdout
    with Traffic(site) as traffic:
        result = project.run("deploy", "--json").expect(1)
    assert result.json["outcome"] == "aborted"
    assert "AppServiceProvider.php" in result.stderr
    assert site.run(f"stat -c %z {CURRENT}").stdout == switched
    assert (traffic.problems, traffic.releases_seen) == ({}, {before})
    assert {worker.pid for worker in site.workers()} == pids
    assert site.releases() == [before]
    assert "no earlier good release" in project.run("rollback").expect(1).stdout


def test_adding_and_dropping_a_column_fail_no_request(site, project):
    def columns():
        query = f"foreach ((new PDO('sqlite:{SITE}/shared/database.sqlite'))->query('pragma table_info(notes)') as $c) echo $c[1], ' ';"  # noqa: E501
        return site.run("php", stdin=f"<?php {query}").stdout.split()

    with Traffic(site, paths=["/notes"]) as traffic:
        faults.add_column(project)
        project.run("deploy").expect(0)
        assert {"title", "legacy"} <= set(columns())
        faults.drop_column(project)
        project.run("deploy").expect(0)
        assert "legacy" not in columns()
    assert traffic.problems == {}


def test_verify_names_the_stale_workers_after_the_link_is_moved_by_hand(site, project):
    before, workers = site.current(), site.workers()
    assert states(project.run("verify", "--json").expect(0)) == ["ready"] * 2
    site.run(f"cd {SITE}; cp -a releases/{before} releases/other; rm releases/other/bootstrap/cache/*.php", "deploy")
    site.run(f"cd {SITE}; ln -sfn releases/other next; mv -T next current", "deploy")
    stored = site.run(f"find {SITE}/.deployer -type f -not -path '*/trees/*' -printf '%p %T@\\n'").stdout

    result = project.run("verify", "--json").expect(1)
    rows = {(row["pid"], row["release"], row["cwd"], row["state"]) for row in result.json["hosts"][0]["workers"]}
    assert rows == {(worker.pid, before, worker.cwd, "stale") for worker in workers}
    assert [f"pid {worker.pid}" in result.stderr for worker in workers] == [True] * 2
    assert site.workers() == workers
    assert site.run(f"find {SITE}/.deployer -type f -not -path '*/trees/*' -printf '%p %T@\\n'").stdout == stored

    waiting = project.start("verify", "--wait", "60")
    site.artisan("queue:restart")
    waiting.wait().expect(0)
    assert [worker.release for worker in site.workers()] == ["other"] * 2


def test_verify_works_after_another_tool_and_fails_on_missing_workers(by_hand, project):
    assert "no queue workers" in project.run("verify").expect(1).stdout
    by_hand.supervisor()
    by_hand.wait_for_workers(2)
    project.run("verify").expect(0)
    by_hand.run("supervisorctl stop worker:worker_01")
    assert states(project.run("verify", "--json").expect(1)) == ["ready", "missing"]
    assert not by_hand.exists(f"{SITE}/.deployer")


def test_a_first_deploy_to_an_empty_server(server, project):
    env = server.read(f"{SITE}/shared/.env")
    server.run(f"rm {SITE}/shared/.env")
    assert "There is no .env" in project.run("deploy").expect(1).stdout
    server.write(f"{SITE}/shared/.env", "# nothing\n", mode=0o600, owner="deploy")
    assert "is empty" in project.run("deploy").expect(1).stdout
    server.write(f"{SITE}/shared/.env", env, mode=0o600, owner="deploy")
    odd = "public/a b'$(c)\n\u00e9.txt"
    project.write(odd, "odd")
    project.write(".env", "APP_KEY=local\n")
    project.git("add", "--force", ".env")
    commit = project.commit()
    project.write("routes/web.php", "not committed")

    result = project.run("deploy").expect(0)
    assert "Uncommitted changes were left out" in result.stdout
    assert result.stdout.splitlines()[-1].endswith("there were no workers.")
    assert "\x1b" not in result.stdout
    release = server.current()
    assert_all_on(server, release, 0)
    file = server.infra.file
    assert server.read(f"{CURRENT}/{odd}") == "odd"
    assert file(f"{CURRENT}/.env").linked_to == f"{SITE}/shared/.env"
    assert file(f"{CURRENT}/public/storage").linked_to == f"{SITE}/shared/storage/app/public"
    assert file(f"{CURRENT}/storage/framework/sessions").is_directory
    assert file(f"{CURRENT}/bootstrap/cache/config.php").mode == 0o600
    assert {"events.php", "routes-v7.php", "views"} <= set(file(f"{CURRENT}/bootstrap/cache").listdir())
    assert file(f"{CURRENT}/bootstrap/cache/views").listdir()
    assert not [name for name in file(f"{SITE}/shared/storage/framework/views").listdir() if name.endswith(".php")]

    # With no workers on a later deploy, nothing is proven. The app's cache is left alone.
    server.run("redis-cli -n 1 set kept yes")
    assert project.run("deploy", "--json").expect(3).json["outcome"] == "unproven"
    assert server.run("redis-cli -n 1 get kept").stdout == "yes\n"
    listed = project.run("releases", "--json").expect(0).json["hosts"][0]["releases"]
    assert [(row["status"], row["commit"], row["author"]) for row in listed] == [
        ("unproven", commit, "Lab"),
        ("passed", commit, "Lab"),
    ]
    project.configure({"workers": {"mode": "none"}})
    project.run("rollback", "--to", release).expect(0)
    assert_all_on(server, release, 0)


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/dash"])
def test_the_account_may_have_any_shell_set_up(live, project, shell):
    profile = "echo Welcome; printf 'no newline'; echo noise >&2; umask 077; cd /tmp; export PYTHONPATH=/tmp LANG=C\n"
    live.write("/home/deploy/.bashrc", profile, owner="deploy")
    live.write("/home/deploy/json.py", "raise SystemExit('shadowed')", owner="deploy")
    live.run(f"cp /home/deploy/json.py /tmp; usermod -s {shell} deploy")
    project.configure({"workers": {"mode": "none"}, "hooks": [{"after": "upload", "run": "echo hook >public/hook"}]})
    project.write("public/\u00e9.txt", "static")
    project.commit()
    project.run("deploy").expect(0)
    assert live.get("/%C3%A9.txt").text == "static"
    assert live.get("/hook").text == "hook\n"


def test_an_unknown_host_key_and_a_missing_python_are_refused_with_the_fix(server, project):
    project.configure({"ssh": {"python": "python2"}})
    assert "ssh.python" in project.run("deploy").expect(1).output
    project.write("known_hosts", "")
    result = project.run("deploy").expect(1)
    assert "host key is not known" in result.output and "Traceback" not in result.output
    assert not server.exists(f"{SITE}/.deployer")


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_package_deploys_from_outside_the_checkout(live, project, tmp_path, form):
    source, target = tmp_path / "source", tmp_path / "installed"
    subprocess.run(["git", "clone", "--quiet", ROOT, source], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if form == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    package = next(tmp_path.glob("*.whl")) if form == "wheel" else f"git+file://{source}"
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "--target", target, package], check=True)
    env = {"PYTHONPATH": str(target)}
    origin = project.run("-c", "import deployer; print(deployer.__file__)", program="python", env=env).stdout
    assert origin.startswith(str(target))

    live.systemd()
    version = project.change()
    project.run("deploy", program=str(target / "bin/deployer") if form == "wheel" else "invoke", env=env).expect(0)
    assert live.get("/").version == version
    assert [worker.release for worker in live.workers()] == [live.current()] * 2
