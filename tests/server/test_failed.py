import pytest

from lab import CURRENT
from tests.server.queue_tools import ODD, add_jobs, assert_inert, dispatch_odd, php, redis, set_env, sql

FAILING = r"App\Jobs\FailingJob"


@pytest.fixture
def site(project, go_live):
    add_jobs(project)
    return go_live()


def work(server):
    server.artisan("queue:work --queue=default,mail --stop-when-empty --sleep=0")


def stored(server):
    return sql(server, "select uuid from failed_jobs order by id")


def waiting(server, queue):
    return int(redis(server, f"llen lab_database_queues:{queue}"))


def test_listing_and_showing_keep_text_as_text(site, project):
    dispatch_odd(site)
    for name in ("one", "two"):
        site.dispatch(mode="fail", id=name, queue="mail")
    work(site)
    odd, one, two = stored(site)

    listed = project.run("failed", "--json").expect(0)
    assert [(job["id"], job["job"]) for job in listed.json["jobs"]] == [(two, FAILING), (one, FAILING), (odd, ODD)]
    assert listed.json["jobs"][0]["exception"] == "RuntimeException: Job two failed on purpose"
    assert_inert(listed.stderr)
    filtered = project.run("failed", "--json", "--queue", "mail", "--class", "FailingJob", "--error", "job ONE")
    assert [job["id"] for job in filtered.json["jobs"]] == [one]
    groups = project.run("failed", "--json", "--group").json["groups"]
    assert [(group["count"], group["job"]) for group in groups] == [(2, FAILING), (1, ODD)]

    shown = project.run("failed", "--json", "--show", odd).expect(0)
    assert [shown.json["job"][name] for name in ("attempts", "max_tries", "backoff")] == [2, 2, "0"]
    assert "#0 " in shown.stderr and "[hidden]" in shown.json["job"]["exception"]
    assert_inert(shown.stderr)
    assert_inert(project.run("doctor").stdout)
    assert_inert(project.run("logs", "--lines", "500").expect(0).stdout)


def test_retrying_and_deleting(site, project):
    dispatch_odd(site)
    php(site, r"foreach (range(1, 7) as $n) dispatch(new App\Jobs\FailingJob($n))->onQueue($n > 5 ? 'mail' : null);")
    work(site)
    odd, *ids = sql(site, "select uuid from failed_jobs order by payload like '%FailingJob%', id")

    assert "No failed job has the id nope" in project.run("retry", "--ids", f"{ids[0]},nope").expect(1).stderr
    assert "No failed job has the id nope" in project.run("forget", f"{ids[0]},nope").expect(1).stderr
    assert "8 jobs for good" in project.run("flush-failed").expect(1).stderr
    assert "cannot be empty" in project.run("retry", "--queue", "").expect(1).stderr
    project.run("flush-failed", "--yes", "--dry").expect(0)
    assert (len(stored(site)), waiting(site, "default")) == (8, 0)

    project.run("retry", "--ids", ids[0]).expect(0)
    project.run("forget", ids[1]).expect(0)
    assert project.run("retry", "--queue", "mail", "--json").json["retried"] == ids[5:]
    assert (set(stored(site)), waiting(site, "default"), waiting(site, "mail")) == ({odd, *ids[2:5]}, 1, 2)

    sql(site, f"update failed_jobs set failed_at = datetime('now', '-25 hours') where uuid = '{ids[2]}'")
    assert project.run("prune-failed", "--yes", "--json").json == {"deleted": 1}
    # One that cannot be unserialised must not hold up the rest.
    sql(
        site, f"""update failed_jobs set payload = json_set(payload, '$.data.command', 'O:1') where uuid = '{ids[3]}'"""
    )
    result = project.run("retry", "--class", FAILING, "--json").expect(1)
    assert (result.json["retried"], [error["id"] for error in result.json["errors"]]) == ([ids[4]], [ids[3]])
    assert project.run("flush-failed", "--yes", "--json").json == {"deleted": 2}
    assert stored(site) == []


def test_a_provider_that_is_no_table(site, project):
    if project.laravel < 10:
        set_env(site, QUEUE_FAILED_DRIVER='"null"')
        assert "the app keeps none" in project.run("failed").expect(1).stderr
        return
    site.run(
        f"""sed -i "s#'table' => 'failed_jobs',#&'path' => '/var/lib/lab/failed.json',#" {CURRENT}/config/queue.php"""
    )
    set_env(site, QUEUE_FAILED_DRIVER="file")
    site.dispatch(mode="fail")
    work(site)
    assert project.run("status", "--json").json["failed"] == 1
    assert len(project.run("retry", "--all", "--json").expect(0).json["retried"]) == 1
    assert (waiting(site, "default"), site.read("/var/lib/lab/failed.json")) == (1, "[]")
