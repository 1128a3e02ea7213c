"""Faults that look like a backlog or like nothing at all, each with the finding that names its cause."""

import re

from lab import CURRENT, SITE, wait_until
from lab.server import ENV
from tests.server.queue_tools import complaints, doctor, php, redis, set_env, sql
from tests.unit.client.webhook import Webhook

WORKER = f"/usr/bin/php {CURRENT}/artisan queue:work --sleep=1"


def test_workers_that_hang_inside_a_job_or_a_connection(live, project):
    project.configure({"doctor": {"max_overdue": 0.5, "max_waiting": 0, "ignore": ["timeout-order", "stop-timeout"]}})
    live.systemd(count=1, command=f"{WORKER} --timeout=0")
    (worker,) = live.wait_for_workers(1)
    live.wait_for_job(live.dispatch(mode="hold"), finished=False)
    assert complaints(doctor(project)) == set()

    queue = "lab_database_queues:default:reserved"
    live.run(f'redis-cli zadd {queue} $(($(date +%s) - 2)) "$(redis-cli zrange {queue} 0 0)"')
    wait_until(lambda: int(live.run(f"ps -o etimes= {worker.pid}").stdout) > 2)
    live.run(f'redis-cli zadd {queue} $(($(date +%s) - 1)) "$(redis-cli zrange {queue} 0 0)"')
    live.dispatch()
    found = doctor(project)
    assert complaints(found) == {"worker-hung"}
    assert re.search(f"RecordedJob.*pid {worker.pid}.*restart --force", found["worker-hung"], re.DOTALL)
    live.let_go()
    wait_until(lambda: redis(live, "llen lab_database_queues:default") == "0" == redis(live, f"zcard {queue}"))

    # A server that takes the connection, and never answers.
    live.run("systemd-run -q python3 -c 'import socket, time; s = socket.create_server((\"\", 7009)); time.sleep(600)'")
    wait_until(lambda: "1B61" in live.read("/proc/net/tcp"))
    wait = "fread(fsockopen('127.0.0.1', 7009), 1)"
    listener = f"\nQueue::looping(fn () => getenv('HANG') ? {wait} : null);"
    listener = listener.replace("Queue", r"\Illuminate\Support\Facades\Queue")
    live.run(f"cat >>{CURRENT}/routes/console.php", stdin=listener)
    live.systemd("stuck", count=1, command=WORKER, Environment="HANG=1")
    (stuck,) = [one for one in live.wait_for_workers(2) if one.pid != worker.pid]
    found = doctor(project)
    assert complaints(found) == {"worker-hung"}
    assert re.findall(r"pid (\d+)", found["worker-hung"]) == [str(stuck.pid)]


def test_a_row_that_blocks_the_queue(server, project, go_live):
    server.start_mariadb()
    server.set_env(QUEUE_CONNECTION="database")
    live = go_live()
    project.configure({"doctor": {"max_waiting": 1}})
    for _ in range(3):
        live.dispatch()
    php(live, "DB::table('jobs')->where('id', 1)->update(['attempts' => 255]);")
    found = doctor(project)
    assert "Row 1 of the table jobs" in found["queue-blocked"] and "backlog" not in found

    php(live, "DB::statement('alter table jobs modify attempts smallint unsigned not null');")
    assert "queue-blocked" not in doctor(project)
    php(live, "DB::statement('alter table jobs modify attempts tinyint unsigned not null');")
    php(live, f"DB::statement({re.search('SQL: (.*)', found['queue-blocked'])[1]!r});")
    live.artisan("queue:work --stop-when-empty")
    assert len(live.jobs()) == 3


def test_settings_that_repeat_or_lose_jobs(live, project):
    project.configure({"workers": {"mode": "none"}})
    live.run(f"""sed -i "s/'options' => \\[$/&'serializer' => Redis::SERIALIZER_PHP,/" {CURRENT}/config/database.php""")
    set_env(live, APP_ENV="local", APP_DEBUG="true")
    assert complaints(doctor(project)) == {"redis-serializer", "local-environment", "debug-mode"}
    php(live, r"dispatch(new App\Jobs\RecordedJob('packed', 0, 'sleep'));")
    live.artisan("queue:work --once")
    assert len(live.jobs()) == 1 and redis(live, "zcard lab_database_queues:default:reserved") == "1"

    set_env(live, QUEUE_CONNECTION="rdis")
    assert "rdis: config/queue.php has no connection of that name" in doctor(project)["store-unreadable"]
    project.run("status").expect(1)
    live.run(f"""sed -i "s/'sync' => .*/'rdis' => ['queue' => 'x'], 'odd' => 5,/" {CURRENT}/config/queue.php""")
    live.artisan("config:cache")
    found = doctor(project)
    assert "gives it no driver" in found["store-unreadable"] and "sync-driver" not in found


def test_staging_may_not_share_productions_queue(live, project):
    staging = "/var/www/staging"
    stages = {"staging": {"path": staging, "health": {"enabled": False}}, "again": {"keep": 3}}
    project.configure({"workers": {"mode": "none"}, "stages": stages})
    live.run(f"install -d -o deploy {staging} {staging}/shared; install -o deploy /dev/null {staging}/shared/db.sqlite")
    env = ENV.replace(f"{SITE}/shared/database", f"{staging}/shared/db")
    live.write(f"{staging}/shared/.env", env, owner="deploy")
    project.run("deploy", "--stage", "again").expect(0)  # Another name for production.

    refused = project.run("deploy", "--stage", "staging").expect(1).output
    assert f"the stage again ({SITE} on web1" in refused and "REDIS_PREFIX" in refused
    assert not live.exists(f"{staging}/current")
    project.run("deploy", "--stage", "staging", "--accept-settings").expect(0)
    assert f"the stage staging ({staging}" in doctor(project)["shared-queue"]

    # With no note of it, as when another tool deploys it.
    redis(live, 'hdel lab_database_deployer:sites:default "staging\\n/var/www/staging"')
    assert "shared-queue" not in doctor(project)
    live.systemd("theirs", count=1, command=WORKER.replace(SITE, staging), directory=f"{staging}/current")
    live.wait_for_workers(1)
    assert f"the site {staging}/current" in doctor(project)["shared-queue"]

    project.run("deploy", "--stage", "staging", "--accept-settings").expect(0)
    project.run("env-set", "REDIS_PREFIX=staging_", "--stage", "staging", "--force").expect(0)
    assert "shared-queue" not in doctor(project)


def test_a_queue_in_sqlite_loses_no_job_on_our_units(server, project, go_live):
    server.set_env(QUEUE_CONNECTION="database")
    live = go_live()
    live.allow_sudo()
    project.configure({"units": {"scheduler": "none", "pools": [{"processes": 3, "sleep": 1}]}})
    project.run("units", "--install").expect(0)
    pids = [worker.pid for worker in live.wait_for_workers(3)]
    assert "sqlite-queue" not in doctor(project)

    php(live, r"foreach (range(1, 600) as $id) dispatch(new App\Jobs\RecordedJob($id, 0, 'sleep'));")
    assert {live.get("/notes").status for _ in range(30)} == {200}
    wait_until(lambda: sql(live, "select count(*) from jobs where reserved_at is null") == ["0"])
    assert "database is locked" not in live.run(f"cat {SITE}/shared/storage/logs/*", check=False).stdout
    wait_until(lambda: sql(live, "select count(*) from jobs") == ["0"])
    assert sorted(int(run.id) for run in live.jobs() if run.end) == list(range(1, 601))
    assert sql(live, "select count(*) from failed_jobs") == ["0"]
    assert [worker.pid for worker in live.workers()] == pids

    live.artisan("config:cache")
    assert "database is locked" in doctor(project)["sqlite-queue"]


def test_the_team_is_told_when_the_findings_change(live, project):
    with Webhook() as hook:
        told = hook.received["/"]
        project.configure({"notify": [{"url": hook.url("/500"), "tasks": ["doctor"]}]})
        assert "it answered 500" in project.run("doctor").expect(1).output
        project.configure({"notify": [{"url": hook.url("/"), "tasks": ["doctor"]}, {"url": hook.url("/deploys")}]})
        for _ in range(2):
            project.run("doctor").expect(1)
        assert len(told) == 1 and "New error no-workers on web1: No queue worker" in told[0]["text"]
        assert [finding["id"] for finding in told[0]["findings"]] == ["no-workers"]

        project.configure({"workers": {"mode": "none"}})
        project.run("doctor", "--only", "web1").expect(0)
        assert len(told) == 1
        project.run("doctor").expect(0)
        assert told[1]["text"].endswith("Resolved: error no-workers on web1.\nNo errors or warnings.")
        assert not hook.received["/deploys"]
