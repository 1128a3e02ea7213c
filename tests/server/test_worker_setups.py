"""A good release is proven, and every worker moves, however the workers are run."""

import pytest

from lab import CURRENT, SITE, WORKER, Traffic, wait_until
from lab.setups import SETUPS, open_to
from tests.server.checks import assert_all_on, states


@pytest.mark.parametrize("name", SETUPS)
def test_a_deploy_under_traffic_moves_every_worker(name, server, project, go_live):
    setup = SETUPS[name]
    server.set_env(**setup.env)
    if setup.horizon is not None:
        project.use_horizon(setup.horizon)
    go_live()
    setup.start(server)
    server.wait_for_workers(setup.workers)
    before = server.current()
    project.change()

    with Traffic(server, requests=4, jobs=4) as traffic:
        report = project.run("deploy", "--json").expect(0).json
        assert setup.untruth(server, report["release"]) == ""
    assert traffic.problems == {}
    assert report["release"] != before
    assert_all_on(server, report["release"], setup.workers)
    rows = [row for row in report["hosts"][0]["workers"] if row["kind"].endswith(":work")]
    assert [(row["release"], row["state"]) for row in rows] == [(report["release"], "ready")] * setup.workers
    assert all(row["evidence"].startswith(setup.evidence) for row in rows)


def test_the_workers_of_other_sites_are_left_alone(live, project):
    other = "/var/www/app-two"
    live.run(f"""
        mkdir -p {other}/releases; cp -a $(readlink -f {CURRENT}) {other}/releases/1; ln -s releases/1 {other}/current
        cd {other}/current; rm -r bootstrap/cache/*.php .env storage
        sed s/APP_NAME=Lab/APP_NAME=Other/ {SITE}/shared/.env >.env
        mkdir -p storage/logs; chown -R www-data: {other}
    """)
    live.supervisor("other", count=1, command="php artisan queue:work", directory=f"{other}/current", user="www-data")
    live.systemd(
        "other", count=1, command=f"/usr/bin/php {other}/current/artisan queue:work", directory=None, user="root"
    )
    live.supervisor("broken", count=1, command=f"php {other}/current/artisan horizon", directory=None, startretries=0)
    live.supervisor()
    strangers = wait_until(lambda: len(found := {w.pid for w in live.workers() if w.release == "1"}) == 2 and found)
    project.change()
    assert states(project.run("deploy", "--json").expect(0)) == ["ready"] * 2
    assert {worker.pid for worker in live.workers() if worker.release != live.current()} == strangers


def test_workers_expect_overrides_the_count(live, project):
    live.supervisor(count=2)
    live.wait_for_workers(2)
    project.configure({"workers": {"expect": 3}})
    assert states(project.run("verify", "--json").expect(1)) == ["ready", "ready", "missing"]
    live.run("supervisorctl stop worker:worker_01")
    project.configure({"workers": {"expect": 1}})
    assert states(project.run("deploy", "--json").expect(0)) == ["ready"]
    assert_all_on(live, live.current(), 1)
    project.configure({"workers": {"mode": "horizon"}})
    assert states(project.run("verify", "--json").expect(1)) == ["ready", "missing"]


def test_a_worker_that_cron_started_only_has_to_leave(live, project):
    live.systemd(count=1)
    live.wait_for_workers(1)
    live.spawn(f"{WORKER} --stop-when-empty --queue=slow")
    live.dispatch(4, queue="slow")
    live.spawn(f"{WORKER} --stop-when-empty --queue=slow")
    project.run("deploy").expect(0)
    assert [worker.release for worker in live.workers()] == [live.current()]
    assert {run.complete for run in live.jobs()} == {True}


def test_with_hidepid_our_own_workers_are_proven_and_hidden_ones_are_refused(live, project):
    live.supervisor(count=1)
    live.wait_for_workers(1)
    live.mount("/proc", "proc", "hidepid=2", remount=True)
    assert states(project.run("deploy", "--json").expect(0)) == ["ready"]
    before = live.current()
    open_to(live, "www-data")
    live.systemd(count=1, user="www-data")
    live.wait_for_workers(2)
    assert "/proc hides" in project.run("deploy").expect(1).stdout
    assert states(project.run("verify", "--json").expect(3)) == ["ready", "unknown"]
    assert_all_on(live, before, 2)


def test_a_hook_may_change_the_managers_configuration(live, project):
    live.allow_sudo()
    live.supervisor(count=3)
    live.wait_for_workers(3)
    resize = "sudo sed -i s/numprocs=3/numprocs=2/ /etc/supervisor/conf.d/worker.conf; sudo supervisorctl update"
    project.configure({"hooks": [{"after": "switch", "run": resize}]})
    assert states(project.run("deploy", "--json").expect(0)) == ["ready"] * 2
    assert_all_on(live, live.current(), 2)


def test_supervisors_log_may_be_closed_to_us_or_rotated_away(live, project):
    # A stand-in for the `sleep` that keeps a leaving worker's output open. It says whether it has that output.
    live.write(
        "/opt/bin/sleep", "#!/bin/sh\n[ -p /dev/stdout ] && echo $SUPERVISOR_GROUP_NAME >>/tmp/kept\n", mode=0o755
    )
    live.supervisor(count=1, environment="PATH=/opt/bin:/usr/bin")
    open_to(live, "www-data")
    live.write("/etc/sudoers.d/deploy", "deploy ALL=(www-data) NOPASSWD: ALL\n", mode=0o440)
    live.write("/usr/local/bin/wrapper", f"#!/bin/sh\nexec {WORKER} --queue=mail\n", mode=0o755)
    live.supervisor("mail", count=1, command="/usr/local/bin/wrapper", user="www-data")
    live.wait_for_workers(2)
    live.run("truncate -s 0 /var/log/supervisor/supervisord.log")
    assert states(project.run("deploy", "--json").expect(0)) == ["ready"] * 2
    live.run("chmod 700 /var/log/supervisor")
    assert states(project.run("deploy", "--json").expect(0)) == ["ready"] * 2
    assert [worker.release for worker in live.workers()] == [live.current()] * 2
    live.run("supervisorctl stop all")  # Outside a deploy, it starts none.
    assert live.read("/tmp/kept").split() == ["worker"] * 2
