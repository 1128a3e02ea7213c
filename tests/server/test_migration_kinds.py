"""Each kind of migration under traffic whose requests and jobs read and write the table that changes."""

import pytest

from lab import SITE, Traffic, faults
from tests.server.checks import assert_all_on
from tests.server.databases import DATABASES, Database, alter, deploy

JOB = "app/Jobs/RecordedJob.php"


def jobs_use_notes(project):
    project.replace(
        JOB,
        "        Lab::record($record + ['event' => 'end'",
        "        (new \\App\\Http\\SiteController)->notes();\n        Lab::record($record + ['event' => 'end'",
    )
    project.commit()


@pytest.mark.parametrize("kind", DATABASES)
def test_no_kind_of_migration_fails_a_request_or_a_job(server, project, kind):
    database = Database(server, kind)
    jobs_use_notes(project)
    project.replace(faults.CONTROLLER, "$note = [", "$note = ['spare' => 'it\\'s', ")
    project.migration("add_spare", alter("string('spare')->nullable()"))
    deploy(project)
    server.systemd(count=1, StartLimitIntervalSec=0)
    server.wait_for_workers(1)

    with Traffic(server, requests=20, paths=["/notes"], drain=20) as traffic:
        faults.drop_column(project)
        (backup,) = deploy(project)["backups"]
        assert not database.has_column("legacy")

        project.replace(faults.CONTROLLER, "'spare' => 'it\\'s', ", "")
        drop = project.migration("drop_spare", "DB::connection()->statement('alter table notes drop column spare');")
        faults.add_column(project)
        assert deploy(project)["migrations"][1:] == [drop]

        faults.rename_column(project, "title", "heading")
        assert deploy(project)["backups"] == []

        # SQLite takes no required column in a table that has rows, so Laravel would copy the table.
        required = alter("string('owner')") if kind == "mariadb" else REQUIRED[kind]
        project.replace(faults.CONTROLLER, "$note = [", "$note = ['owner' => 'me', ")
        project.migration("add_owner", required)
        live = deploy(project)["current"]
    assert traffic.problems == {}
    assert database("select count(*) from notes; select count(*) from failed_jobs;") == [
        str(traffic.requests + len(traffic.dispatched)),
        "0",
    ]
    assert_all_on(server, live, 1)
    assert "add --yes" in project.run("rollback").expect(1).stdout

    assert (backup["tables"], server.infra.file(backup["file"]).mode) == (["notes"], 0o600)
    assert backup["file"].startswith(f"{SITE}/.deployer/backups/")
    assert "lab-database-password" not in backup["load"]
    assert database.restored(backup, "select legacy, spare from notes where id = 1;") == ["old|it's"]


REQUIRED = {
    "postgresql": """DB::statement("alter table notes add owner text not null default ''");
        DB::statement('alter table notes alter owner drop default, alter owner set not null');""",
    "sqlite": """DB::statement('create table copy (id integer primary key, body, heading, owner not null)');
        DB::statement("insert into copy select *, '' from notes");
        Schema::drop('notes'); Schema::rename('copy', 'notes');""",
}


def test_a_rename_on_a_fleet_of_two(servers, project):
    fleet = servers(2)
    database = Database(fleet[0], "mariadb")
    fleet[1].set_env(**database.settings, REDIS_HOST=fleet[0].address)
    jobs_use_notes(project)
    deploy(project)
    for server in fleet:
        server.systemd(count=1, command=f"/usr/bin/php {SITE}/current/artisan queue:work --sleep=1 --max-time=3600")
    # This one's PHP processes remember where `current` led.
    fleet[1].use_document_root()
    for server in fleet:
        server.wait_for_workers(1)
    faults.rename_column(project)
    assert "cannot run side by side" in project.run("deploy", "--batch", "1").expect(1).stdout
    with Traffic(*fleet, requests=20, paths=["/notes"], drain=20) as traffic:
        live = deploy(project)["current"]
    assert traffic.problems == {}
    assert database.has_column("modern")
    for server in fleet:
        assert_all_on(server, live, 1)


def test_a_release_that_drops_a_column_and_fails_has_dropped_nothing(live, project):
    database, before = Database(live, "sqlite"), live.current()
    live.supervisor(count=1)
    live.wait_for_workers(1)
    live.get("/notes")
    faults.drop_column(project)
    faults.workers_crash(project)
    assert deploy(project, 2)["migrations"] == []
    assert database("select id, body, legacy from notes;") == [f"1|{before}|old"]
    assert_all_on(live, before, 1)

    # With no worker there is no full proof.
    project.revert()
    live.run("supervisorctl stop all; rm /etc/supervisor/conf.d/worker.conf; supervisorctl update")
    assert "stay pending: 2025_01_01_000002_drop_legacy_from_notes." in "".join(deploy(project, 3)["notes"])
    assert database.has_column("legacy")

    # The release turns out to need what it drops.
    project.configure({"workers": {"mode": "none"}, "health": {"url": "/notes"}, "migrate": {"grace": 0}})
    project.replace(faults.CONTROLLER, "$note = [", "$note = ['legacy' => 'still', ")
    project.commit()
    host = deploy(project, 4)
    assert "After the migrations that remove" in host["problems"][0]["message"]
    assert host["current"] == live.releases()[-1]
    assert database.restored(host["backups"][0], "select legacy from notes where id = 1;") == ["old"]


def test_after_a_rename_a_failed_release_gives_way_only_to_one_that_can_serve(live, project):
    before = live.current()
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}, "health": {"url": "/notes"}})
    project.configure({"hooks": [{"after": "health", "run": "[ $DEPLOY_ACTION = rollback ]"}]})
    faults.rename_column(project)
    host = deploy(project, 4)
    assert f"release {before} fails on /notes" in host["problems"][1]["message"]
    assert (live.current(), live.get("/notes").status) == (live.releases()[-1], 200)

    project.configure({"health": None})
    host = deploy(project, 4)
    assert "may need what 2025_01_01_000002_rename_legacy dropped or renamed" in host["problems"][-1]["message"]
    assert live.get("/").release == before
