import pytest

from lab import CURRENT, faults, wait_until
from tests.server.checks import assert_all_on
from tests.server.queue_tools import complaints, doctor

POOLS = [{"name": "main", "processes": 1, "sleep": 1}, {"name": "mail", "queues": ["mail"], "processes": 1, "sleep": 1}]
AS_ROOT = {"stages": {"root": {"hosts": ["root@web1"]}}}


def may_run(server, command):
    return server.run(f"sudo -n -l {command}", user="deploy", check=False).returncode == 0


@pytest.mark.parametrize(("manager", "user"), [("supervisor", "www-data"), ("systemd", "deploy")])
def test_installed_workers_are_healthy_and_their_sudoers_line_is_enough(live, project, manager, user):
    project.configure({"units": {"manager": manager, "user": user, "pools": POOLS}, **AS_ROOT})
    if user != "deploy":
        live.run(
            f"cd {live.path}; setfacl -R -m u:{user}:rwX,d:u:{user}:rwX shared $(readlink current)/bootstrap/cache"
        )
    printed = project.run("units", "--json").expect(0).json["hosts"][0]["files"]
    assert "needs root" in project.run("units", "--install").expect(1).stderr
    assert {live.exists(file["path"]) for file in printed} == {False}

    project.run("units", "--install", "--stage", "root").expect(0)
    assert all(live.read(file["path"]) == file["content"] for file in printed)
    for worker in live.wait_for_workers(2, live.current()):
        assert (worker.user, worker.cwd) == (user, f"{live.path}/releases/{live.current()}")
        assert worker.args.startswith("/usr/bin/php8.") and f" {CURRENT}/artisan " in worker.args
    live.wait_for_job(live.dispatch(queue="mail"))
    assert doctor(project) == {}
    assert "RecordedJob" in project.run("logs", "--source", "workers").expect(0).stdout

    wider = ["sh", "kill 1", "readlink /proc/1/cwd", "supervisorctl stop all", "supervisorctl start other:other_00"]
    wider += ["systemctl start ssh", "systemctl stop app-main@1.service", "journalctl", "-u www-data php -v"]
    assert [command for command in wider if may_run(live, command)] == []

    # The managers give up on crashing workers, and only the sudoers line lets the rollback start them again.
    old, stop = live.current(), {"supervisor": "supervisorctl stop all", "systemd": "systemctl stop 'app-*'"}[manager]
    if manager == "systemd":
        faults.workers_crash(project)
        assert "Worker crashed on purpose" in project.run("deploy").expect(2).output
        assert_all_on(live, old, 2)
        project.revert()
    live.run(stop)
    project.change()
    result = project.run("deploy", "--json").expect(0)
    assert_all_on(live, result.json["release"], 2)
    assert ["inferred" in worker["evidence"] for worker in result.json["hosts"][0]["workers"]] == [False] * 2

    kept = next(worker.pid for worker in live.workers() if "mail" not in worker.args)
    project.configure({"units": {"pools": POOLS[:1]}})
    project.run("units", "--install", "--stage", "root").expect(0)
    assert [worker.pid for worker in live.wait_for_workers(1)] == [kept]


def test_the_start_limit_passes_frequent_restarts_and_stops_a_crash_loop(live, project):
    live.allow_sudo()
    live.write("/etc/systemd/system/app-worker@.service", "[Service]\nExecStart=/bin/true\n")
    project.configure({"units": {"pools": [{"processes": 1}]}})
    assert "did not write it" in project.run("units", "--install").expect(1).stderr
    live.run("rm /etc/systemd/system/app-worker@.service")
    project.run("units", "--install").expect(0)

    # More than systemd's default allows, and quicker than deploys can follow each other.
    for _ in range(7):
        (worker,) = live.wait_for_workers(1)
        live.run(f"kill {worker.pid}; while test -e /proc/{worker.pid}; do sleep 0.05; done")
    live.wait_for_workers(1)
    assert complaints(doctor(project)) <= {"restart-rate"}

    live.run(f"echo '<?php echo \"Broken\"; exit(1);' >{CURRENT}/artisan; kill {live.workers()[0].pid}")
    wait_until(lambda: live.run("systemctl is-failed app-worker@1", check=False).returncode == 0)
    assert "Broken" in doctor(project)["worker-down"]
