"""Table locks, backups, what reading cannot see, and squashed schemas."""

import gzip
from contextlib import contextmanager

import pytest

from lab import CURRENT, SITE, Traffic, faults, wait_until
from tests.server.databases import DATABASES, Database, alter, deploy

BACKUPS = f"{SITE}/.deployer/backups"
HIDDEN_DROP = "DB::select(strrev('ycagel nmuloc pord seton elbat retla'));"


@pytest.fixture(autouse=True)
def no_workers(project):
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}})


@contextmanager
def long_transaction(database):
    server = database.server
    server.run("rm -f /tmp/open /tmp/end")
    feed = "echo 'begin; select count(*) from notes;'; until [ -e /tmp/end ]; do sleep 0.05; done; echo 'commit;'"
    server.write("/tmp/session.sh", f"({feed}) | {database.client()} >/tmp/open")
    server.run("systemd-run -q bash /tmp/session.sh")
    wait_until(lambda: server.run("cat /tmp/open", check=False).stdout, what="the transaction")
    yield
    server.run("touch /tmp/end")


@pytest.mark.parametrize("kind", DATABASES)
def test_a_locked_table_and_a_drop_that_reading_cannot_see(server, project, kind):
    database = Database(server, kind)
    project.replace(faults.CONTROLLER, "return 'up';", "return DB::table('notes')->count();")
    project.commit()
    before = deploy(project)["current"]
    server.get("/notes")
    project.configure({"migrate": {"lock_wait": 1}})
    with long_transaction(database), Traffic(server, jobs=0, paths=["/up"]) as traffic:
        faults.rename_column(project)
        assert "keeps the table notes locked" in deploy(project, 1)["problems"][0]["message"]
        project.revert()
        faults.add_column(project)
        message = deploy(project, 1)["problems"][0]["message"]
        assert "could not get a lock on its table, and none of its changes stays" in message
        assert server.current() == before

        # Requests get through between its tries, and it goes on when the table is free.
        project.configure({"migrate": {"lock_wait": 600}})
        client = project.start("deploy", "--verbose")
        client.wait_for("alter table")
        sent = traffic.requests
        wait_until(lambda: traffic.requests > sent + 10)
        assert client.running
    client.wait().expect(0)
    assert (traffic.problems, database.has_column("title")) == ({}, True)

    # On PostgreSQL, the first statement's lock is in pg_dump's way.
    project.replace(faults.CONTROLLER, ", 'legacy' => 'old'", "")
    name = project.migration("tidy", alter("string('more')->nullable()") + HIDDEN_DROP)
    assert [each["kind"] for each in project.run("plan", "--json").json["hosts"][0]["migrations"]] == ["adds"]
    host = deploy(project)
    assert f"{name} drops notes.legacy, which reading it did not show" in "".join(host["notes"])
    assert (database.has_column("more"), database.has_column("legacy")) == (True, False)
    assert database.restored(host["backups"][0], "select legacy from notes;") == ["old"]
    assert name in project.run("rollback").expect(1).stdout


def test_a_removal_waits_for_room_and_goes_on_without_the_tool_or_the_wish(live, project):
    database = Database(live, "sqlite")
    database(
        "create table big (b); insert into big values (randomblob(12000000)); create table a (x); create table b (x);"
    )
    name = project.migration("drop_big", "Schema::drop('big');")
    live.limit_disk(free_bytes=16 << 20)
    host = deploy(project)
    assert f"stay pending: {name}. No backup of big could be made: it needs more than half" in "".join(host["notes"])
    assert (database("select length(b) from big;"), live.run(f"ls {BACKUPS}").stdout) == (["12000000"], "")
    project.write(".env.production", live.read(f"{SITE}/shared/.env") + "MORE=1\n")
    project.run("env-push").expect(0)
    (project.path / ".env.production").unlink()

    live.limit_disk()
    live.run(f"touch -d '15 days ago' {BACKUPS}/old.sql.gz; touch -d '13 days ago' {BACKUPS}/recent.sql.gz", "deploy")
    (backup,) = deploy(project)["backups"]
    assert b"CREATE TABLE big" in gzip.decompress(live.infra.file(backup["file"]).content)
    assert live.run(f"ls {BACKUPS}").stdout.split() == [backup["file"].rpartition("/")[2], "recent.sql.gz"]

    project.migration("drop_a", "Schema::drop('a');")
    project.configure({"migrate": {"backup": False}})
    host = deploy(project)
    assert (host["backups"], host["notes"]) == ([], [])
    project.migration("drop_b", "Schema::drop('b');")
    project.configure({"migrate": {"backup": None}})
    live.run("mv /usr/bin/sqlite3 /usr/bin/hidden")
    assert deploy(project)["notes"] == ["There is no backup of b: this server has no sqlite3."]
    live.run("mv /usr/bin/hidden /usr/bin/sqlite3")
    assert database("select name from sqlite_master where name in ('big', 'a', 'b');") == []


def test_a_sqlite_rebuild_loses_no_row_and_is_no_drop(live, project):
    """These are the statements of Laravel 11's change(), with time for a request between them."""
    project.migration(
        "rebuild",
        """foreach ([
            'create table "__temp__notes" ("id" integer primary key autoincrement, "body" text, "legacy" text)',
            'insert into "__temp__notes" select * from "notes"',
            'drop table "notes"',
            'alter table "__temp__notes" rename to "notes"',
        ] as $sql) { DB::statement($sql); usleep(200000); }""",
    )
    with Traffic(live, requests=30, jobs=0, paths=["/notes"]) as traffic:
        host = deploy(project)
    assert (traffic.problems, host["backups"], host["notes"]) == ({}, [], [])
    assert Database(live, "sqlite")("select count(*) from notes;") == [str(traffic.requests)]
    project.run("rollback").expect(0)


def test_a_squashed_schema_loads_into_an_empty_database_and_never_over_tables(server, project):
    database = Database(server, "mariadb")
    project.git("rm", "-r", "--quiet", "database/migrations")
    project.write(
        "database/schema/mysql-schema.sql",
        """DROP TABLE IF EXISTS notes; CREATE TABLE notes (id serial, body text, legacy text);
        CREATE TABLE migrations (id serial, migration text, batch int);
        INSERT INTO migrations VALUES (1, '2024_01_01_000001_create_notes_table', 1);""",
    )
    project.commit()
    assert deploy(project)["migrations"] == ["mysql-schema.sql"]
    assert [server.get("/notes").status for _ in range(3)] == [200] * 3

    database("drop table migrations;")
    assert deploy(project)["migrations"] == []
    (project.path / "database/migrations").mkdir()
    faults.add_column(project)
    for task in "plan", "deploy":
        assert "would load database/schema/mysql-schema.sql over them" in project.run(task).expect(1).stdout
    assert database("select count(*) from notes;") == ["3"]


# Laravel asks shouldRun() from 12.4 on. For earlier images, this stand-in gives the base class that method.
SHOULD_RUN_STAND_IN = """eval('namespace Illuminate\\Database\\Migrations; abstract class Migration {
    public $withinTransaction = true; function getConnection() {} function shouldRun(): bool { return true; } }');"""


def test_a_dropping_migration_that_chooses_not_to_run_is_ignored(live, project):
    if project.laravel < 13:
        faults.on_boot(
            project, f"if (! class_exists('Illuminate\\Database\\Migrations\\Migration', false)) {SHOULD_RUN_STAND_IN}"
        )
    name = project.migration("never", "Schema::drop('notes'); } public function shouldRun(): bool { return false;")
    for _ in range(2):
        host = deploy(project)
        assert (host["migrations"], host["notes"], host["backups"]) == ([], [], [])
    assert project.run("plan", "--json").expect(0).json["hosts"][0]["migrations"] == []
    assert name not in live.read(f"{SITE}/.deployer/history.json")
    assert live.get("/notes").status == 200


@pytest.mark.parametrize("caches", [["config"], ["route"]])
def test_maintenance_waits_for_a_worker_whose_queue_cannot_tell(project, go_live, caches):
    """A stand-in for SQS and failover: a driver of the app's own, which hands everything on to Redis."""
    faults.on_boot(
        project,
        """$this->app['queue']->extend('other', fn () => new class($this->app)
                implements \\Illuminate\\Queue\\Connectors\\ConnectorInterface {
            function __construct(public $app) {}
            function connect(array $config) {
                return new class($this->app['queue']->connection('redis')) extends \\Illuminate\\Queue\\NullQueue {
                    function __construct(public $redis) {}
                    function pop($queue = null) { return $this->redis->pop($queue); }
                };
            }
        });""",
    )
    project.replace("config/queue.php", "'sync' =>", "'other' => ['driver' => 'other'], 'sync' =>")
    project.commit()
    project.configure({"build": {"caches": caches}, "health": {"enabled": False}})
    live = go_live()
    live.systemd(count=1, command=f"/usr/bin/php {CURRENT}/artisan queue:work other --sleep=1")
    live.wait_for_workers(1)
    job = live.dispatch(mode="hold")
    live.wait_for_job(job, finished=False)
    faults.rename_column(project)
    project.configure({"workers": {"mode": None, "drain_timeout": 1}})
    assert "still running" in deploy(project, 1, "--maintenance")["problems"][0]["message"]
    assert Database(live, "sqlite").has_column("legacy")

    project.configure({"workers": None})
    client = project.start("deploy", "--maintenance")
    wait_until(lambda: live.get("/").status == 503)
    live.let_go()
    client.wait().expect(0)
    assert (live.wait_for_job(job).complete, "modern" in live.get("/notes").text) == (True, True)


def test_a_removal_that_was_run_by_hand_still_guards_the_rollback(live, project):
    project.configure({"migrate": {"when": "never"}})
    faults.drop_column(project)
    new = deploy(project)["current"]
    project.run("rollback", "--dry").expect(0)
    project.run("artisan", "migrate", "--force").expect(0)
    assert "may need what" in project.run("rollback").expect(1).output
    assert live.current() == new


@pytest.mark.parametrize("change", ["DROP COLUMN legacy", "RENAME legacy TO modern"])
def test_a_page_that_passed_is_asked_again_after_a_migration(project, go_live, change):
    project.replace(faults.CONTROLLER, "return view(", "DB::select('select legacy from notes'); return view(")
    project.commit()
    live = go_live()
    project.migration("forget_the_front_page", f"DB::statement('ALTER TABLE notes {change}');")
    said = project.run("deploy").expect(4).output
    assert (live.get("/up").status, live.get("/").status, "http://app.test/ answers 500" in said) == (200, 500, True)
