import json
import shlex

import pytest

from lab import CURRENT, faults, wait_until
from tests.server.checks import assert_all_on
from tests.server.queue_tools import complaints, doctor
from tests.server.terminal import at_terminal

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


ECHO = r"""
Artisan::command('lab:echo {words*}', function ($words) {
    file_put_contents(storage_path('echo'), json_encode($words));
    while (true) sleep(1);
});
"""
PASSWORD = "an 'odd' $ecret \\ é"


def test_daemons_get_their_words_as_typed_and_sudo_its_password(project, go_live):
    words = ["100%", "$HOME", "two words", 'a"b', "it's", "back\\slash", "%(x)s"]
    project.write("routes/console.php", project.read("routes/console.php") + ECHO)
    project.commit()
    daemon = {"name": "echo", "command": f"php artisan lab:echo {shlex.join(words)}"}
    project.configure({"workers": {"mode": "none"}, "units": {"daemons": [daemon], "scheduler": "none"}})
    live = go_live()
    live.run("chpasswd", stdin=f"deploy:{PASSWORD}\n")
    live.write("/etc/sudoers.d/deploy", "Defaults logfile=/var/log/sudo.log\ndeploy ALL=(ALL) ALL\n", mode=0o440)
    assert "needs root, or a password" in project.run("units", "--install").expect(1).stderr

    for manager in ("systemd", "supervisor"):
        project.configure({"units": {"manager": manager}})
        with at_terminal(project, "invoke", "units", "--install", "--verbose") as session:
            if manager == "systemd":
                session.answer("sudo password on web1: ", "wrong\n")
                session.wait_for("not accepted.\r\nsudo password")
            session.answer("sudo password on web1: ", f"{PASSWORD}\n")
            shown = session.expect(0)
        wait_until(lambda: live.run(f"test -s {CURRENT}/storage/echo", check=False).returncode == 0)
        assert json.loads(live.run(f"cat {CURRENT}/storage/echo; rm {CURRENT}/storage/echo").stdout) == words
        written = live.run("cat /var/log/sudo.log /etc/sudoers.d/* /etc/supervisor/conf.d/* || true").stdout
        logs = [path.read_text() for path in project.path.parent.rglob("*.log")]
        assert logs and not any("ecret" in text for text in [shown, written, *logs])

    release = project.run("deploy", "--json").expect(0).json["release"]
    assert [(process.command, process.release) for process in live.processes()] == [("lab:echo", release)]
