import re
import subprocess

from lab import WORKER, wait_until
from tests.server.queue_tools import (
    ODD,
    add_jobs,
    assert_inert,
    complaints,
    counts,
    dispatch_odd,
    doctor,
    php,
    redis,
    set_env,
    sql,
    wait_for_failures,
)

PASSWORD = "a-redis-password"
# A stand-in for a wrong clock, since containers share the machine's: this Python is a minute ahead.
FAST_CLOCK = """#!/usr/bin/python3 -IS
import sys, time
true = time.time
time.time = lambda: true() + 60
del sys.argv[: sys.argv.index("-c")]
exec(sys.argv.pop(1))
"""


def test_both_drivers_give_the_same_picture(live, project):
    live.supervisor("files", 1, f"{WORKER} redis")
    live.systemd("journal", 1, f"{WORKER} database")
    live.wait_for_workers(2)
    running = []
    for failures, connection in enumerate(("redis", "database"), 1):
        live.dispatch(mode="fail", connection=connection)
        wait_for_failures(live, failures)
        running.append(live.wait_for_job(live.dispatch(mode="hold", connection=connection), finished=False).pid)
        for options in ({}, {}, {"delay": 3600}, {"queue": ODD}):
            live.dispatch(connection=connection, **options)

    result = project.run("status", "--json").expect(0)
    assert counts(result) == {
        (connection, name): numbers
        for connection in ("redis", "database")
        for name, numbers in (("default", [1, 2, 1, 0, 1, 1]), (ODD, [0, 1, 0, 0, 0, 0]))
    }
    waits = {queue["connection"]: queue["oldest_wait"] for queue in result.json["queues"] if queue["name"] == "default"}
    assert 0 <= waits["database"] < 300
    assert waits["redis"] is None if project.laravel < 12 else 0 <= waits["redis"] < 300
    (host,) = result.json["hosts"]
    assert host["release"] == live.current()
    assert [worker["pid"] for worker in host["workers"]] == running
    for worker in host["workers"]:
        resident = int(live.run(f"ps -o rss= -p {worker['pid']}").stdout) * 1024
        assert abs(worker["memory"] - resident) < 2 << 20
        assert (worker["release"], worker["job"], worker["queues"]) == (
            live.current(),
            r"App\Jobs\RecordedJob",
            ["default"],
        )
    assert "\x1b" not in result.stderr and "[bold red]x[/]" in result.stderr

    metrics = project.run("status", "--prometheus").expect(0).stdout
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=metrics, text=True, capture_output=True, env=project.env
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert 'laravel_queue_jobs{host="web1",connection="redis",queue="default",state="waiting"} 2\n' in metrics


def test_a_running_jobs_name_stays_text(project, go_live):
    add_jobs(project)
    site = go_live()
    for connection in ("redis", "database"):
        site.systemd(connection, 1, f"{WORKER} {connection}")
        dispatch_odd(site, "OddHold", connection)
    wait_until(lambda: sql(site, "select attempts from jobs") == ["1"] and redis(site, "keys *:reserved"))
    result = project.run("status", "--json").expect(0)
    assert [worker["job"] for worker in result.json["hosts"][0]["workers"]] == [ODD, ODD]
    assert_inert(result.stderr)


def test_large_jobs_are_all_counted_and_hardly_read(live, project):
    job = r"new App\Jobs\FailingJob(str_repeat('x', 400_000))"
    php(live, f"foreach (range(1, 10) as $n) {{ Queue::push({job}); Queue::later(3600, {job}); }}")
    redis(live, "config resetstat")
    assert counts(project.run("status", "--json").expect(0))["redis", "default"][1:3] == [10, 10]
    assert "cmdstat_lrange:calls=3," in redis(live, "info commandstats")


def test_redis_by_password_socket_and_tls_without_forwarding(live, project):
    live.run(f"""
        cd /etc/redis
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \\
            -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt
        chmod 644 tls.*; chmod 755 .
        printf '%s\\n' 'requirepass {PASSWORD}' 'unixsocket /run/redis/redis.sock' 'unixsocketperm 777' \\
            'tls-port 6380' 'tls-cert-file /etc/redis/tls.crt' 'tls-key-file /etc/redis/tls.key' \\
            'tls-auth-clients no' 'rename-command KEYS ""' >>redis.conf
        echo 'AllowTcpForwarding no' >/etc/ssh/sshd_config.d/test.conf
        systemctl restart redis-server ssh
        chmod 755 /run/redis
    """)
    set_env(
        live,
        REDIS_HOST="/run/redis/redis.sock",
        REDIS_PORT=0,
        REDIS_PASSWORD=PASSWORD,
        REDIS_DB=3,
        REDIS_PREFIX="a[*]:",
    )
    php(live, "Queue::pushRaw('{}', 'mail');")
    expected = {("redis", "default"): [0] * 6, ("redis", "mail"): [0, 1, 0, 0, 0, 0]}
    results = [project.run("status", "--json", "--verbose").expect(0)]
    assert counts(results[-1]) == expected

    set_env(live, REDIS_URL=f"tls://:{PASSWORD}@localhost:6380", REDIS_PASSWORD=None)
    results.append(project.run("status", "--json", "--verbose").expect(1))
    assert "certificate verify failed" in results[-1].json["problems"][0]["message"]
    live.run("cat /etc/redis/tls.crt >>/etc/ssl/certs/ca-certificates.crt")
    results.append(project.run("status", "--json", "--verbose").expect(0))
    assert counts(results[-1]) == expected

    set_env(live, REDIS_URL=f"redis://:{PASSWORD}-old@localhost:6379")
    results.append(project.run("status", "--json", "--verbose").expect(1))
    assert "WRONGPASS" in results[-1].stderr
    logs = "".join(path.read_text() for path in project.path.parent.glob("state/**/*.log"))
    assert logs and PASSWORD not in logs + "".join(result.output for result in results)


def test_hosts_that_share_a_queue(servers, project):
    web, jobs = servers(2)
    project.configure({"hosts": [{"ssh": "web1", "roles": ["web"]}, "web2"]})
    jobs.set_env(REDIS_HOST=web.address, **web.start_mariadb())
    project.run("deploy").expect(0)
    jobs.supervisor(count=1)
    jobs.wait_for_job(web.dispatch(mode="hold"), finished=False)
    web.dispatch()
    web.dispatch(connection="database", delay=3600)
    project.configure({"doctor": {"ignore": ["no-recycle"]}})

    redis(web, "config resetstat")
    result = project.run("status", "--json").expect(0)
    assert counts(result) == {("redis", "default"): [1, 1, 0, 0, 1, 0], ("database", "default"): [0, 0, 1, 0, 0, 0]}
    assert len(result.json["queues"]) == 2
    assert "cmdstat_scan:calls=1," in redis(web, "info commandstats")
    found = doctor(project)
    assert complaints(found) == {"queue-unserved"} and "redis" not in found["queue-unserved"]
    assert "warning on web1: redis:default" in doctor(project, "--only", "web1")["queue-unserved"]

    jobs.let_go()
    pings = project.run("ping", "--json").expect(0).json["pings"]
    assert [(ping["sent_from"], ping["host"]) for ping in pings] == [("web1", "web2"), ("web2", "web2")]
    project.configure({"workers": {"ping": True}})
    project.change()
    assert "redis:default in" in project.run("deploy").expect(0).stdout
    lines = project.run("logs", "--json").expect(0).json["lines"]
    assert any(line["host"] == "web2" and "RecordedJob" in line["text"] for line in lines)

    jobs.write("/usr/local/bin/python3", FAST_CLOCK, mode=0o755)
    assert re.search(r"web2 is \d\d s ahead of web1", doctor(project)["clock-drift"])

    jobs.run("systemctl stop ssh")
    assert "error on web2" in doctor(project)["host-unreachable"]
    assert 'laravel_host_up{host="web2"} 0' in project.run("status", "--prometheus").expect(0).stdout


def test_a_long_table_is_counted_in_full_and_split_by_estimate(live, project):
    rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)"
    sql(live, f"{rows} insert into jobs select null, 'default', '{{}}', 0, null, 1 + (i % 4 = 0) * 4e9, 1 from n;")
    sql(
        live, f"{rows} insert into failed_jobs select null, i, 'database', 'default', '{{}}', 'E', '2020-01-01' from n;"
    )
    result = project.run("status", "--json").expect(0)
    assert counts(result)["database", "default"] == [0, 15000, 5000, 0, 0, 20000]
    assert "~15,000" in result.stderr

    # Behind so many delayed jobs, the one that a worker holds is out of observation.
    sql(live, "update jobs set available_at = 4e9 where id <= 6000; update jobs set reserved_at = 4e9 where id = 6001")
    assert counts(project.run("status", "--json").expect(0))["database", "default"][4] is None
