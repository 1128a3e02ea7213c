"""Three real Redis Cluster nodes. Their queues and locks are read by the app's own client."""

import pytest

from lab import WORKER, wait_until
from lab.setups import use_predis
from tests.server.checks import assert_all_on
from tests.server.queue_tools import (
    add_jobs,
    counts,
    doctor,
    php,
    release_the_stuck_lock,
    set_env,
    start_with_a_failed_job,
)

# One on each node.
QUEUES = ("{b}", "{c}", "{a}")


def keys(server):
    return [server.run(f"redis-cli -p {port} keys '*'").stdout.split() for port in (7001, 7002, 7003)]


@pytest.mark.parametrize("client", ["phpredis", "predis"])
def test_a_deploy_and_the_queue_tasks(server, project, client):
    if client == "predis":
        use_predis(server, project)
    add_jobs(project)
    server.start_redis_cluster()
    start_with_a_failed_job(server, project)
    assert_all_on(server, project.run("deploy", "--json").expect(0).json["release"], 1)
    assert "deployer-ping" not in str(keys(server))

    server.wait_for_job(server.dispatch(mode="hold"), finished=False)
    for options in ({}, {"delay": 3600}, *({"queue": name} for name in QUEUES)):
        server.dispatch(**options)
    php(
        server,
        r"Cache::lock('laravel_unique_job:App\Jobs\Gone')->get(); Cache::lock('laravel_unique_job:a', 99)->get();",
    )
    assert all("queues:" in str(held) for held in keys(server))
    expected = {("redis", "{default}"): [1, 1, 1, 0, 1, 1]} | {("redis", name): [0, 1, 0, 0, 0, 0] for name in QUEUES}
    status = project.run("status", "--json").expect(0)
    assert counts(status) == expected
    assert status.json["hosts"][0]["workers"][0]["job"] == r"App\Jobs\RecordedJob"
    release_the_stuck_lock(project)
    assert "Gone" not in str(keys(server))

    if project.laravel >= 13:  # It adds the tag itself, so `b` is the queue {b}.
        server.supervisor("untagged", 1, f"{WORKER} --queue=b,{{default}}")
        wait_until(lambda: len(server.jobs()) == 3)
        assert set(counts(project.run("status", "--json").expect(0))) == {*expected, ("redis", "b")} - {
            ("redis", "{b}")
        }
        assert "{b}" not in doctor(project)["queue-unserved"]
    else:
        server.dispatch(queue="plain", delay=3600)
        status = project.run("status", "--json").expect(1)
        assert counts(status) == expected
        assert "Call it {plain}" in status.json["problems"][0]["message"]
        server.set_env(REDIS_QUEUE="default")
        assert "Call it {default}" in project.run("deploy").expect(1).output
        set_env(server, REDIS_QUEUE="{default}")

    server.run("systemctl stop redis-7001")
    status = project.run("status", "--json").expect(1)
    assert status.json["problems"] and not {"b", "{b}"} & {name for _, name in counts(status)}
