import json

from lab import faults
from tests.server.queue_tools import php, redis, sql


def test_a_bad_job_amid_many_loses_and_doubles_none(live, project):
    for connection in "redis", "database":
        php(live, rf"foreach (range(1, 3) as $n) dispatch(new App\Jobs\FailingJob($n))->onConnection('{connection}');")
        live.artisan(f"queue:work {connection} --stop-when-empty --sleep=0")
    bad = sql(live, "select uuid from failed_jobs order by id")[4]
    sql(live, f"update failed_jobs set payload = json_set(payload, '$.data.command', 'O:1') where uuid = '{bad}'")
    row = sql(live, f"select * from failed_jobs where uuid = '{bad}'")
    result = project.run("retry", "--all", "--json").expect(1)
    assert (len(result.json["retried"]), [error["id"] for error in result.json["errors"]]) == (5, [bad])
    assert sql(live, "select * from failed_jobs") == row
    assert (redis(live, "llen lab_database_queues:default"), sql(live, "select count(*) from jobs")) == ("3", ["2"])

    # phpredis does not throw when a script fails, so queue:retry would delete these without having queued them.
    live.artisan("queue:work redis --stop-when-empty --sleep=0")
    sql(live, f"delete from failed_jobs where uuid = '{bad}'")
    sql(live, "update failed_jobs set queue = 'taken' where id = (select min(id) from failed_jobs)")
    payloads = sql(live, "select hex(payload) from failed_jobs where queue = 'default' order by id")
    redis(live, "set lab_database_queues:taken not-a-list")
    (error,) = project.run("retry", "--all", "--json").expect(1).json["errors"]
    assert "WRONGTYPE" in error["error"] and sql(live, "select uuid from failed_jobs") == [error["id"]]
    queued = live.run("redis-cli lrange lab_database_queues:default 0 -1").stdout.splitlines()
    assert list(map(json.loads, queued)) == [json.loads(bytes.fromhex(one)) | {"attempts": 0} for one in payloads]
    assert redis(live, "llen lab_database_queues:default:notify") == "2"

    # A large job is queued by itself, as each of Horizon's is.
    sql(live, "update failed_jobs set payload = json_set(payload, '$.ballast', hex(zeroblob(600000)))")
    (again,) = project.run("retry", "--all", "--json").expect(1).json["errors"]
    assert "WRONGTYPE" in again["error"] and sql(live, "select uuid from failed_jobs") == [error["id"]]


def test_a_push_that_throws_after_it_has_landed_is_not_repeated(live, project):
    php(live, r"dispatch(new App\Jobs\FailingJob(1))->onConnection('database');")
    live.artisan("queue:work database --stop-when-empty --sleep=0")
    listener = r"fn ($query) => preg_match('/^insert into .jobs/', $query->sql) && throw new \Exception('No answer')"
    faults.on_boot(project, f"app('db')->listen({listener});")
    project.configure({"workers": {"mode": "none"}})
    project.commit()
    project.run("deploy").expect(0)
    (error,) = project.run("retry", "--all", "--json").expect(1).json["errors"]
    assert "No answer" in error["error"] and sql(live, "select uuid from failed_jobs") == [error["id"]]
    assert sql(live, "select count(*) from jobs") == ["1"]
