import pytest

from lab import CURRENT, SITE, WORKER, faults
from tests.server.checks import assert_all_on
from tests.server.queue_tools import redis, sql


@pytest.mark.parametrize("connection", ["redis", "database"])
def test_a_ping_names_its_worker_and_leaves_nothing(live, project, connection):
    live.supervisor(count=1, command=f"{WORKER} {connection} --queue=high,default")
    (worker,) = live.wait_for_workers(1)
    (ping,) = project.run("ping", "--connection", connection, "--queue", "high", "--json").expect(0).json["pings"]
    assert (ping["host"], ping["release"], ping["pid"]) == ("web1", live.current(), worker.pid)
    assert ping["waited"] > 0

    unserved = project.run("ping", "--connection", connection, "--queue", "nobody", "--timeout", "0.5").expect(1)
    assert "no worker took it" in unserved.stdout
    assert (redis(live, "keys *"), sql(live, "select id from jobs; select id from failed_jobs")) == ("", [])
    assert live.run("ls /tmp | grep deployer-ping", check=False).stdout == ""


def test_a_ping_leaves_the_table_alone_until_its_worker_has_finished(live, project):
    """A worker reads a job's row, then deletes it. On SQLite, any write in between fails that delete."""
    between = "usleep(500_000); if (file_exists('/var/lib/lab/fail')) throw new \\RuntimeException('No delete');"
    listen = f"""$this->app['db']->listen(function ($query) {{
        if (str_starts_with($query->sql, 'select * from "jobs" where "id"')) {{ {between} }}
    }});"""
    provider = f"{CURRENT}/app/Providers/AppServiceProvider.php"
    live.write(provider, live.read(provider).replace("// on boot", listen), owner="deploy")
    live.supervisor(count=1, command=f"{WORKER} database")
    live.wait_for_workers(1)
    log, rows = f"cat {SITE}/shared/storage/logs/*", "select id from jobs; select id from failed_jobs"

    project.run("ping", "--connection", "database").expect(0)
    assert (sql(live, rows), live.run(log, check=False).stdout) == ([], "")

    live.run("touch /var/lib/lab/fail")
    project.run("ping", "--connection", "database").expect(0)
    assert sql(live, rows) == [] and "No delete" in live.run(log).stdout


def test_a_ping_shows_old_code_and_refuses_sync(live, project):
    old = live.current()
    live.supervisor(count=1)
    live.wait_for_workers(1)
    live.run(f"cd {SITE}; cp -a releases/{old} releases/next; ln -sfn releases/next current", user="deploy")
    assert f"ran it on {old}" in project.run("ping").expect(1).stdout
    assert "has the driver sync" in project.run("ping", "--connection", "sync").expect(1).stderr


def test_a_deploy_rolls_back_when_the_release_runs_no_job(live, project):
    old = live.current()
    live.supervisor(count=1)
    live.wait_for_workers(1)
    project.configure({"workers": {"ping": True, "start_timeout": 8}})
    faults.on_boot(project, r"$this->app['queue']->before(fn () => throw new \RuntimeException('No job runs'));")
    assert "No job runs" in project.run("deploy").expect(2).output
    assert_all_on(live, old, 1)

    project.revert()
    faults.on_boot(project, f"$this->app['queue']->looping(fn () => {faults.MANAGED_WORKER} ? false : null);")
    assert "no worker took it" in project.run("deploy").expect(2).output
    assert_all_on(live, old, 1)


def test_a_backlog_or_maintenance_leaves_a_deploy_unproven(live, project):
    live.supervisor(count=1)
    live.wait_for_workers(1)
    project.configure({"workers": {"ping": True, "start_timeout": 8}})
    live.artisan("down")
    project.change()
    result = project.run("deploy", "--json").expect(3)
    assert "maintenance mode" in result.stderr and live.current() == result.json["release"]

    live.artisan("up")
    hold = "curl -sf -H 'Host: app.test' 'localhost/dispatch?mode=hold&queue=later'"
    move = "redis-cli rename lab_database_queues:later lab_database_queues:default"
    project.configure({"hooks": [{"after": "verify", "run": f"{hold}; {move}"}]})
    project.change()
    result = project.run("deploy", "--json").expect(3)
    assert "other jobs" in result.stderr and live.current() == result.json["release"]
