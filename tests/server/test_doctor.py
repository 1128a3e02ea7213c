"""Each test makes real faults, and sees doctor name them and nothing else."""

import re
import shlex

import pytest

from lab import CURRENT, SITE, WORKER, wait_until
from tests.server.queue_tools import add_jobs, complaints, doctor, php, redis, set_env, sql, wait_for_failures

QUEUE = "lab_database_queues:default"


@pytest.fixture
def site(project, go_live):
    add_jobs(project)
    return go_live()


def test_a_healthy_site_then_its_settings_go_wrong(live, project):
    live.supervisor()
    pids = [worker.pid for worker in live.wait_for_workers(2)]
    live.dispatch(delay=3600)
    before = live.run(f"find {SITE} -type f -printf '%p %T@\\n' | sort | md5sum").stdout
    found = doctor(project)
    assert complaints(found) == set()
    assert "1 job delayed" in found["overdue-jobs"] and "--max-time" in found["no-recycle"]
    assert live.run(f"find {SITE} -type f -printf '%p %T@\\n' | sort | md5sum").stdout == before
    assert [worker.pid for worker in live.workers()] == pids

    set_env(live, QUEUE_CONNECTION="sync", CACHE_STORE="array")
    live.artisan("down")
    live.run(f"touch {SITE}/shared/.env; install -m 644 /dev/null {SITE}/shared/storage/logs/laravel.log")
    live.write("/etc/cron.d/app", f"* * * * * root cd {CURRENT} && php artisan schedule:run\n")
    live.write("/etc/cron.d/other", "* * * * * root php /var/www/other/current/artisan schedule:run\n")
    live.run("echo disable_functions=pcntl_signal >$(php -r 'echo PHP_CONFIG_FILE_SCAN_DIR;')/99-test.ini")
    sql(live, "drop table failed_jobs")
    project.configure({"doctor": {"ignore": ["queue-unserved"]}})
    found = doctor(project)
    assert complaints(found) == {
        *("sync-driver", "cache-unshared", "maintenance-mode", "stale-config"),
        *("unwritable-storage", "root-worker", "no-pcntl", "missing-table"),
    }
    assert "after the config was cached" in found["stale-config"]
    assert "/etc/cron.d/app" in found["root-worker"] and "other" not in found["root-worker"]
    assert "failed_jobs" in found["missing-table"]
    live.run(found["unwritable-storage"].partition("Run: sudo ")[2])
    live.run(f"echo fixed >>{SITE}/shared/storage/logs/laravel.log", user="deploy")


def test_jobs_that_nothing_moves(site, project):
    project.configure({"doctor": {"max_waiting": 2, "max_overdue": 0.5, "max_wait": 0.5}})
    set_env(site, QUEUE_RETRY_AFTER=1)
    held = site.dispatch(mode="hold")
    site.spawn()
    site.run(f"kill -9 {site.wait_for_job(held, finished=False).pid}")
    for _ in range(3):
        site.dispatch()
    site.dispatch(delay=1)
    site.dispatch(connection="database", queue="mail")
    due = int(redis(site, f"zrange {QUEUE}:delayed 0 0 withscores").split()[-1])
    wait_until(lambda: int(site.run("date +%s").stdout) > due + 1)

    found = doctor(project)
    assert complaints(found) == {"no-workers", "queue-unserved", "backlog", "overdue-jobs", "lost-jobs"}
    assert "redis:default holds 5 jobs" in found["queue-unserved"]
    assert "queue:work database --queue=mail" in found["queue-unserved"]
    assert "redis:default has 3 jobs waiting" in found["backlog"]
    assert "database:mail has 1 job waiting, the oldest for" in found["backlog"]

    site.run("systemctl stop redis-server")
    found = doctor(project)
    for store in ("the queue connection redis", "the cache"):
        assert re.search(f"Could not read {store}: .*Connection refused", found["store-unreadable"])
    assert "redis:default" not in found["queue-unserved"]

    set_env(site, QUEUE_CONNECTION="database")
    sql(site, "drop table jobs")
    assert "There is no table jobs" in doctor(project)["missing-table"]

    site.run(f"echo '<?php throw new Exception(\"no boot\");' >{CURRENT}/bootstrap/app.php")
    assert "no boot" in doctor(project)["app-broken"]


def test_supervisor_programs_with_faults(live, project):
    old, log = live.current(), "/var/log/supervisor/supervisord.log"
    live.supervisor("pinned", 1, WORKER.replace("current", f"releases/{old}"))
    live.wait_for_workers(1)
    live.run(f"cp -a {SITE}/releases/{old} {SITE}/releases/next; ln -sfn releases/next {CURRENT}", user="deploy")
    live.supervisor("fatal", 1, f"{WORKER} --no-such-option", startretries=0, startsecs=30)
    live.supervisor("once", 1, autorestart=None, stopwaitsecs=None)
    live.supervisor("rooted", 1, f"{WORKER} --timeout=90 --memory=100000000", user="root")
    live.supervisor("listener", 1, f"/usr/bin/php {CURRENT}/artisan queue:listen --sleep=60")
    live.spawn(f"{WORKER} --queue=bare")
    wait_until(lambda: "gave up: fatal_00" in live.read(log))
    wait_until(lambda: sum(one.catches_sigcont for one in live.workers()) == 4)

    found = doctor(project)
    assert complaints(found) == {
        *("worker-down", "stale-worker", "pinned-release", "no-respawn", "stop-timeout", "unsupervised"),
        *("root-worker", "timeout-order", "memory-order", "listen-in-production"),
    }
    assert '"--no-such-option" option does not exist' in found["worker-down"]
    assert "sudo supervisorctl start fatal:fatal_00" in found["worker-down"]
    assert re.search(rf"next is live, but pinned:pinned_00 \(pid \d+\) runs {old}", found["stale-worker"])
    assert "autorestart=true in /etc/supervisor/conf.d/once.conf" in found["no-respawn"]
    assert "stopwaitsecs=90 in /etc/supervisor/conf.d/once.conf" in found["stop-timeout"]
    assert "rooted has a timeout of 90 s" in found["timeout-order"]
    assert "the host has" in found["memory-order"]


def test_systemd_units_with_faults(live, project):
    live.allow_sudo("/usr/bin/systemctl")
    live.systemd("slow", 1, RestartSec=5, TimeoutStopSec=10, MemoryMax="100M")
    live.systemd("once", 1, Restart="on-failure")
    live.systemd("churn", 1, f"{WORKER} --sleep=0 --memory=1", StartLimitBurst=1000, RestartSec=0)
    restarts = "systemctl show --value -p NRestarts churn@1"
    wait_until(lambda: int(live.run(restarts).stdout) >= 8)
    live.run("usermod -aG systemd-journal deploy")

    found = doctor(project)
    assert complaints(found) - {"worker-down"} == {
        "start-limit",
        "stop-timeout",
        "memory-order",
        "no-respawn",
        "restart-rate",
    }
    assert "With RestartSec=5, slow cannot pass 5 starts in 10 s" in found["start-limit"]
    assert "TimeoutStopSec=90" in found["stop-timeout"]
    assert "killed mid-job at 100 MB" in found["memory-order"]
    assert "Restart=always" in found["no-respawn"]
    assert "churn@1.service ended" in found["restart-rate"]


def test_workers_of_an_account_that_we_cannot_read_or_signal(live, project):
    set_env(live, CACHE_STORE="array")
    live.supervisor("rooted", 1, user="root")
    live.spawn("/usr/bin/php artisan queue:work", user="root")
    live.wait_for_workers(2)
    found = doctor(project)
    assert "sudoers" in found["unreadable-worker"] and "may not signal it" in found["cannot-signal"]
    refused = project.run("deploy").expect(1).output
    assert found["cannot-signal"].partition(": ")[2].partition(". ")[0] in refused


@pytest.mark.parametrize("cache", ["redis", "database"])
def test_locks_are_stuck_only_once_their_job_is_gone(site, project, cache):
    set_env(site, CACHE_STORE=cache)
    site.supervisor(count=1)
    php(site, r"dispatch(new App\Jobs\Overlapping); dispatch(new App\Jobs\Unique('a b')); Cache::lock('other')->get();")
    php(site, r"dispatch(new App\Jobs\Lengthy)->delay(3600);")

    def locks():
        keys = redis(site, "keys *cache*") if cache == "redis" else " ".join(sql(site, "select key from cache_locks"))
        return {kind for kind in ("overlap", "unique", "other") if kind in keys}

    wait_until(lambda: locks() == {"overlap", "unique", "other"})
    found = doctor(project)
    assert complaints(found) == {"timeout-order", "stop-timeout"}
    assert r"App\Jobs\Lengthy has a timeout of 4000 s" in found["timeout-order"]

    redis(site, f"del {QUEUE} {QUEUE}:reserved {QUEUE}:delayed")
    site.run(f"kill -9 {site.workers()[0].pid}")
    fixes = re.findall(r"invoke (release-lock .*)", doctor(project)["stuck-lock"])
    assert len(fixes) == 2
    project.run(*shlex.split(fixes[0])).expect(0)
    assert locks() == {"unique", "other"}
    assert "There is no lock" in project.run(*shlex.split(fixes[0])).expect(1).stderr
    assert "not the key of a job's lock" in project.run("release-lock", "other").expect(1).stderr
    project.run(*shlex.split(fixes[1])).expect(0)
    assert locks() == {"other"}


def test_failures_and_restarts(site, project):
    site.supervisor(count=1, command=f"{WORKER} --memory=1 --sleep=0", startsecs=0)
    for _ in range(2):
        site.dispatch(mode="fail")
    php(site, r"dispatch(new App\Jobs\Released);")
    wait_for_failures(site, 3)
    wait_until(lambda: site.read("/var/log/supervisor/supervisord.log").count("exit status 12") >= 7)
    found = doctor(project)
    assert r"App\Jobs\FailingJob failed 2 times in the last 60 min: RuntimeException: Job" in found["failed-jobs"]
    assert "an earlier attempt ended with no exception" in found["failed-jobs"]
    assert "mostly with exit status 12. It passes its --memory" in found["restart-rate"]


def test_horizon_is_paused_and_resumed(project, go_live):
    """On the lab's stand-in for Horizon, unless LAB_APP has the real one."""
    project.use_horizon()
    server = go_live()
    project.configure({"units": {"manager": "supervisor"}})
    server.allow_sudo()
    assert "artisan horizon\n" in project.run("units", "--install").expect(0).stdout
    server.wait_for_workers(2)
    assert complaints(doctor(project)) == set()

    project.run("pause").expect(0)
    assert "paused" in server.run(f"php {CURRENT}/artisan horizon:status", "deploy", check=False).stdout
    found = doctor(project)
    assert complaints(found) == {"queue-paused"}
    job = server.dispatch()
    if project.laravel >= 12:
        assert "Horizon is paused" in project.run("resume", "--queue", "default").expect(1).output
    project.run("resume").expect(0)
    assert server.wait_for_job(job).complete

    # What horizon:pause-supervisor sends.
    (supervisor,) = [process for process in server.processes() if process.command == "horizon:supervisor"]
    name = supervisor.args.partition("horizon:supervisor ")[2].split()[0]
    server.run(f"kill -USR2 {supervisor.pid}")
    wait_until(lambda: redis(server, f"hget lab_horizon:supervisor:{name} status") == "paused")
    assert f"has paused its supervisor {name}" in doctor(project)["queue-paused"]
    assert [queue["paused"] for queue in project.run("status", "--json").json["queues"]] == [True]
    assert f"{name} is paused" in project.run("ping", "--queue", "default", "--timeout", "0.1").expect(1).stdout
    project.run("resume").expect(0)
    assert redis(server, f"hget lab_horizon:supervisor:{name} status") == "running"


def test_one_queue_is_paused_where_laravel_can(live, project):
    live.supervisor(count=1, command=f"{WORKER} --queue=high,default")
    live.wait_for_workers(1)
    if project.laravel < 12:  # The core set runs the rest.
        assert "needs Laravel 12.40" in project.run("pause", "--queue", "high").expect(1).stderr
        return
    assert "No worker reads hihg" in project.run("pause", "--queue", "hihg").expect(1).stderr
    project.run("pause", "--queue", "high").expect(0)
    held = live.dispatch(queue="high")
    live.wait_for_job(live.dispatch())
    assert not live.jobs(held)
    assert "redis:high is paused" in doctor(project)["queue-paused"]
    live.run("supervisorctl stop all")
    project.run("resume").expect(0)
    live.run("supervisorctl start all")
    live.wait_for_job(held)
