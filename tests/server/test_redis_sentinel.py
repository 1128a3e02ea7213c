"""A real Sentinel before a master and its replica, through Predis."""

from lab import Traffic, wait_until
from lab.setups import use_predis
from tests.server.checks import UNTIL_STARTED, assert_all_on
from tests.server.queue_tools import counts, php, release_the_stuck_lock, start_with_a_failed_job


def test_a_deploy_and_the_queue_tasks_before_and_after_a_failover(server, project):
    use_predis(server, project)
    server.start_redis_sentinel()
    start_with_a_failed_job(server, project)
    with Traffic(server, requests=4, jobs=2) as traffic:
        release = project.run("deploy", "--json").expect(0).json["release"]
    assert traffic.problems == {}
    assert_all_on(server, release, 1)

    server.wait_for_job(server.dispatch(mode="hold"), finished=False)
    for options in ({}, {"delay": 3600}, {"queue": "mail"}):
        server.dispatch(**options)
    php(server, r"Cache::lock('laravel_unique_job:App\Jobs\Gone')->get();")
    expected = {("redis", "default"): [1, 1, 1, 0, 1, 1], ("redis", "mail"): [0, 1, 0, 0, 0, 0]}
    assert counts(project.run("status", "--json").expect(0)) == expected

    wait_until(lambda: "Gone" in server.run("redis-cli -p 7002 keys '*'").stdout, what="the replica to catch up")
    server.fail_redis_over()
    assert counts(project.run("status", "--json").expect(0)) == expected
    release_the_stuck_lock(project)
    keys = server.run("redis-cli -p 7002 keys '*'").stdout
    assert "queues:mail" in keys and "Gone" not in keys

    server.run("systemctl stop redis-sentinel")
    status = project.run("status", "--json").expect(1)
    assert status.json["problems"] and counts(status) == {}


def test_a_replica_that_lags_hides_no_job(server, project):
    """Predis reads from a replica. Were it believed, a worker asleep in its job would be woken as idle."""
    use_predis(server, project)
    server.start_redis_sentinel()
    project.run("deploy").expect(0)
    server.systemd(count=1)
    server.wait_for_workers(1)
    server.run("redis-cli -p 7002 client pause 600000 write")
    dispatch = "curl -sf -H 'Host: app.test' 'localhost/dispatch?id=long&seconds=6&mode=sleep'"
    project.configure({"hooks": [{"before": "restart", "run": f"{dispatch}; {UNTIL_STARTED}"}]})
    server.dispatch(queue="mail")
    assert counts(project.run("status", "--json").expect(0))["redis", "mail"] == [0, 1, 0, 0, 0, 0]

    release = project.run("deploy", "--json").expect(0).json["release"]
    assert server.wait_for_job("long").complete
    assert_all_on(server, release, 1)
