"""PostgreSQL as the database, the queue, the cache and the store of failed jobs. psql gives the truth."""

import re
import shlex

import pytest

from lab import CURRENT, Traffic, faults, wait_until
from tests.server.checks import assert_all_on
from tests.server.queue_tools import ODD, add_jobs, complaints, counts, dispatch_odd, doctor, php, psql, set_env

ALL_IN_IT = {"QUEUE_CONNECTION": "database", "CACHE_STORE": "database"}


@pytest.fixture
def site(server, project):
    add_jobs(project)
    server.start_postgresql()
    server.set_env(**ALL_IN_IT)
    server.run("systemctl stop redis-server")
    project.run("deploy").expect(0)
    return server


def test_migrations_run_once_and_a_failed_one_is_known_to_be_undone(servers, project):
    first, second = servers(2)
    second.set_env(**first.start_postgresql(), **ALL_IN_IT)
    first.set_env(**ALL_IN_IT)
    project.run("deploy").expect(0)
    second.supervisor(count=1)
    second.wait_for_workers(1)
    project.configure({"hosts": [{"ssh": "web1", "roles": ["web"]}, "web2"], "migrate": {"grace": 0}})
    faults.add_column(project)
    with Traffic(first, second) as traffic:
        live = project.run("deploy", "--json").expect(0).json["release"]
    assert traffic.problems == {}
    assert_all_on(second, live, 1)
    assert psql(first, "select count(*) from migrations; select count(*) from failed_jobs") == ["3", "0"]

    has_legacy = "select count(*) from information_schema.columns where column_name = 'legacy'"
    drop = "DB::statement('ALTER TABLE notes DROP COLUMN legacy'); DB::statement('SELECT 1 / 0');"
    name = project.migration("drop_and_fail", drop)
    project.configure({"migrate": {"when": "after_switch"}})
    assert f"{name} failed, and none of its changes stays" in project.run("deploy").expect(2).output
    assert psql(first, has_legacy) == ["1"]
    assert_all_on(second, live, 1)
    assert not any(name in host.read(f"{host.path}/.deployer/history.json") for host in (first, second))

    project.replace(f"database/migrations/{name}.php", "public function", "public $withinTransaction = false; function")
    project.commit()
    assert f"{name} failed, and may be half applied" in project.run("deploy").expect(4).output
    assert psql(first, has_legacy) == ["0"]


def test_the_queue_tasks(site, project):
    site.supervisor(count=1)
    dispatch_odd(site)
    php(site, r"foreach (range(1, 4) as $n) dispatch(new App\Jobs\FailingJob($n));")
    wait_until(lambda: psql(site, "select count(*) from failed_jobs") == ["5"])
    (ping,) = project.run("ping", "--json").expect(0).json["pings"]
    assert (ping["pid"], psql(site, "select id from jobs")) == (site.workers()[0].pid, [])

    site.wait_for_job(site.dispatch(mode="hold"), finished=False)
    for options in ({}, {"delay": 3600}, {"queue": ODD}):
        site.dispatch(**options)
    php(site, r"dispatch(new App\Jobs\Unique('é'));")
    psql(site, "delete from jobs where payload like '%Unique%'")
    status = project.run("status", "--json").expect(0)
    assert counts(status) == {("database", "default"): [1, 1, 1, 0, 1, 5], ("database", ODD): [0, 1, 0, 0, 0, 0]}
    assert status.json["hosts"][0]["workers"][0]["job"] == r"App\Jobs\RecordedJob"
    found = doctor(project)
    assert complaints(found) == {"queue-unserved", "failed-jobs", "stuck-lock"}
    project.run(*shlex.split(re.search(r"invoke (release-lock .*)", found["stuck-lock"])[1])).expect(0)
    assert psql(site, "select key from cache_locks") == []

    odd, *ids = psql(site, "select uuid from failed_jobs order by payload like '%FailingJob%', id")
    assert project.run("failed", "--json", "--show", odd).expect(0).json["job"]["job"] == ODD
    # An id that does not fit the column's type is unknown, like any other.
    psql(site, "alter table failed_jobs alter uuid type uuid using uuid::uuid")
    assert "No failed job has the id nope" in project.run("retry", "--ids", f"{ids[0]},nope").expect(1).stderr
    project.run("retry", "--ids", ids[0]).expect(0)
    assert psql(site, f"select queue from jobs where payload like '%{ids[0]}%'") == ["default"]
    project.run("forget", ids[1]).expect(0)
    psql(site, f"update failed_jobs set failed_at = failed_at - interval '25 hours' where uuid = '{ids[2]}'")
    assert project.run("prune-failed", "--yes", "--json").json == {"deleted": 1, "warnings": []}
    assert set(psql(site, "select uuid from failed_jobs")) == {odd, ids[3]}
    assert project.run("flush-failed", "--yes", "--json").json == {"deleted": 2, "warnings": []}
    assert psql(site, "select id from failed_jobs") == []


def test_schemas_and_long_tables(site, project):
    """The second connection has a `jobs` of its own, and finds `failed_jobs` further along its search path."""
    psql(
        site,
        """
        create schema other; create table other.jobs (like jobs including all);
        insert into other.jobs values (1, 'default', '{}', 0, null, 1, 1);
        alter table jobs set (autovacuum_enabled = off); analyze;
        insert into jobs (queue, payload, attempts, reserved_at, available_at, created_at)
            select case when i <= 100000 then 'bulk' else 'late' end, '{}', 0, case when i = 105401 then 2e9 end,
            case when i % 4 = 0 then 2e9 else 1 end, 1 from generate_series(1, 105500) i;
        insert into failed_jobs (uuid, connection, queue, payload, exception)
            select i, 'database', 'bulk', '{}', 'E' from generate_series(1, 5000) i;
        """,
    )
    site.run(
        f"cat >{CURRENT}/config/zz.php",
        stdin="""<?php config([
            'database.connections.other' => ['schema' => ['other', 'public'], 'search_path' => 'other,public']
                + config('database.connections.pgsql'),
            'queue.connections.other' => ['connection' => 'other'] + config('queue.connections.database'),
            'queue.failed.database' => 'other',
        ]); return [];""",
    )
    set_env(site)

    def read_so_far():
        wait_until(lambda: psql(site, "select count(*) from pg_stat_activity where datname = 'app'") == ["1"])
        sums = "sum(seq_tup_read), sum(idx_tup_fetch) filter (where relname = 'jobs')"
        (row,) = psql(site, f"select {sums} from pg_stat_user_tables where relname like '%jobs'")
        return [int(number) for number in row.split("|")]

    # First with statistics from when the table was empty. Only a vacuum lets PostgreSQL count in the index alone.
    for prepare, most in (("", 150_000), ("vacuum analyze", 45_000)):
        psql(site, prepare)
        scanned, fetched = read_so_far()
        assert counts(project.run("status", "--json").expect(0)) == {
            ("database", "default"): [0, 0, 0, 0, 0, 0],
            ("database", "bulk"): [0, 75000, 25000, 0, 0, 5000],
            ("database", "late"): [0, 4124, 1375, 0, 1, 0],
            ("other", "default"): [0, 1, 0, 0, 0, 0],
        }
        after = read_so_far()
        assert (after[0] - scanned, after[1] - fetched < most) == (0, True), after[1] - fetched
