import pytest

from lab import CURRENT, HORIZON, wait_until
from tests.server.queue_tools import (
    ODD,
    add_jobs,
    assert_inert,
    dispatch_odd,
    php,
    redis,
    set_env,
    sql,
    wait_for_failures,
)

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
    assert project.run("prune-failed", "--yes", "--json").json == {"deleted": 1, "warnings": []}
    # One that cannot be unserialised must not hold up the rest.
    sql(
        site, f"""update failed_jobs set payload = json_set(payload, '$.data.command', 'O:1') where uuid = '{ids[3]}'"""
    )
    result = project.run("retry", "--class", FAILING, "--json").expect(1)
    assert (result.json["retried"], [error["id"] for error in result.json["errors"]]) == ([ids[4]], [ids[3]])
    assert project.run("flush-failed", "--yes", "--json").json == {"deleted": 2, "warnings": []}
    assert stored(site) == []


def test_a_long_retry_says_how_far_it_is(site, project):
    site.dispatch(mode="fail")
    work(site)
    rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 1000)"
    copies = "select null, i, connection, queue, payload, 'E', failed_at from n, failed_jobs"
    sql(site, f"{rows} insert into failed_jobs {copies};")
    output = project.run("retry", "--all").expect(0).output
    assert "1,000 of 1,001 jobs" in output and "1,001 jobs retried" in output
    assert (stored(site), waiting(site, "default")) == ([], 1001)


def test_large_jobs_keep_their_names_and_horizons_copies_go_too(project, go_live):
    """On the lab's stand-in for Horizon, unless LAB_APP has the real one."""
    add_jobs(project)
    project.use_horizon(maxProcesses=1)
    site = go_live()
    site.supervisor("horizon", 1, HORIZON)
    # The stand-in adds no tags. Wherever Redis puts the name, one of these fields or the job's text is on each side.
    padding = "array_fill_keys(array_map(fn ($n) => \"field$n\", range(1, 200)), str_repeat('y', 40))"
    large = r"foreach (range(1, 4) as $n) dispatch(new App\Jobs\Large(str_repeat('x', 50000)));"
    php(site, rf"Illuminate\Queue\Queue::createPayloadUsing(fn () => {padding}); {large}")
    wait_until(lambda: redis(site, "zcard lab_database_queues:default:reserved") == "1")
    workers = project.run("status", "--json").expect(0).json["hosts"][0]["workers"]
    assert [worker["job"] for worker in workers if worker["queues"]] == [r"App\Jobs\Large"]
    site.let_go()
    wait_for_failures(site, 4)
    site.run("supervisorctl stop all")
    listed = project.run("failed", "--json", "--class", "Large").json["jobs"]
    assert [(job["job"], job["timeout"]) for job in listed] == [(r"App\Jobs\Large", 41)] * 4

    def on_dashboard():
        return set(redis(site, "zrange lab_horizon:failed_jobs 0 -1").split())

    ids = stored(site)
    redis(site, "".join(f"zadd lab_horizon:failed_jobs nx 0 {id}\n" for id in ids))  # As the real one has.
    project.run("retry", "--ids", ids[0]).expect(0)
    project.run("forget", ids[1]).expect(0)
    sql(site, f"update failed_jobs set failed_at = datetime('now', '-25 hours') where uuid = '{ids[2]}'")
    project.run("prune-failed", "--yes").expect(0)
    assert (on_dashboard(), stored(site), waiting(site, "default")) == ({ids[3]}, ids[3:], 1)
    assert "warning" not in project.run("flush-failed", "--yes").expect(0).output
    assert on_dashboard() == set()


def test_jobs_that_cannot_leave_horizons_list_are_changed_with_a_warning(project, go_live):
    project.use_horizon()
    site = go_live()
    php(site, r"foreach (range(1, 3) as $n) dispatch(new App\Jobs\FailingJob($n));")
    work(site)
    ids = stored(site)
    redis(site, "set lab_horizon:failed_jobs not-a-list")
    (warning,) = project.run("retry", "--ids", ids[0], "--json").expect(0).json["warnings"]
    assert warning.startswith("web1: Horizon's Redis failed (WRONGTYPE") and waiting(site, "default") == 1
    site.run("systemctl stop redis-server")
    for task in (["forget", ids[1]], ["flush-failed", "--yes"]):
        assert "Horizon's Redis failed (Connection refused)" in project.run(*task).expect(0).stdout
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
