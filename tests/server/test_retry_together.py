from tests.server.queue_tools import php, redis, sql


def test_a_bad_job_amid_many_loses_and_doubles_none(live, project):
    """On Redis, what was queued before it stays queued. In the same database, it is undone and done again."""
    for connection in "redis", "database":
        php(live, rf"foreach (range(1, 3) as $n) dispatch(new App\Jobs\FailingJob($n))->onConnection('{connection}');")
        live.artisan(f"queue:work {connection} --stop-when-empty --sleep=0")
    bad = sql(live, "select uuid from failed_jobs order by id")[4]
    sql(live, f"update failed_jobs set payload = json_set(payload, '$.data.command', 'O:1') where uuid = '{bad}'")
    result = project.run("retry", "--all", "--json").expect(1)
    assert (len(result.json["retried"]), [error["id"] for error in result.json["errors"]]) == (5, [bad])
    assert sql(live, "select uuid from failed_jobs") == [bad]
    assert (redis(live, "llen lab_database_queues:default"), sql(live, "select count(*) from jobs")) == ("3", ["2"])
