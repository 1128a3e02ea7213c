"""Which side of the switch a migration runs on, and what is said when one fails or cannot be undone."""

import json
import shlex

import pytest

from deployer.agent.app import php_source
from lab import CURRENT, Traffic, faults
from lab.interruptions import HOLD_IN_MIGRATION, let_go, wait_for_lock, wait_until_held
from lab.project import MIGRATION


def table(change):
    return MIGRATION % f"Schema::table('t', function (Blueprint $table) {{ $table->{change}; }});"


def statement(sql):
    return MIGRATION % f"DB::statement({sql});"


CLASSES = {
    table("string('a')->nullable()"): None,
    table("string('a', 500)->change()"): None,
    table("dropIndex('i'); $table->dropForeign(['a']); $table->dropUnique('u')"): None,
    table("renameIndex('a', 'b')"): None,
    table("string('dropColumn')"): None,
    table("dropColumn('a')"): "drops",
    table("DROPCOLUMN(['a', 'b'])"): "drops",
    table("dropConstrainedForeignId('a')"): "drops",
    table("dropSoftDeletes()"): "drops",
    table("dropMorphs('a')"): "drops",
    table("renameColumn('a', 'b')"): "renames",
    table("dropColumn('c'); $table?->renameColumn('a', 'b')"): "renames",
    MIGRATION % "Schema::dropIfExists('t');": "drops",
    MIGRATION % "Schema::connection('c')\n  ->drop('t');": "drops",
    MIGRATION % "Schema::rename('t', 'u');": "renames",
    MIGRATION % "rename('a', 'b'); // $table->dropColumn('a');": None,
    MIGRATION % "} public function down() { Schema::drop('t'); DB::statement('DROP TABLE t');": None,
    MIGRATION % "echo \"{$a} ${b}\"; } public function down() { Schema::drop('t');": None,
    MIGRATION
    % "$this->a(); } function a() { self::b(); } static function b() { $this->a(); Schema::drop('t');": "drops",
    MIGRATION % "} function down() { $this->a(); } function a() { Schema::drop('t');": None,
    MIGRATION % "tidy();" + "function tidy() { Schema::drop('t'); }": "drops",
    "<?php return new class extends Base { function change() { Schema::drop('t'); } };": "drops",
    "<?php class A extends Migration { public function UP(): void { Schema::drop('t'); } }": "drops",
    statement("'ALTER TABLE t ADD c INT'"): None,
    statement("'ALTER TABLE t DROP INDEX i, DROP FOREIGN KEY f'"): None,
    statement("'ALTER TABLE t ALTER COLUMN c DROP NOT NULL'"): None,
    statement("'ALTER TABLE t RENAME INDEX a TO b'"): None,
    statement("'DROP INDEX i ON t'"): None,
    statement("'alter table `t` drop `c`'"): "drops",
    statement("'DROP ' . 'TABLE ' . $name"): "drops",
    statement(r'"ALTER TABLE $t\nDROP c"'): "drops",
    statement("'DROP MATERIALIZED VIEW v'"): "drops",
    statement("<<<SQL\nALTER TABLE t\n  RENAME COLUMN a TO b\nSQL"): "renames",
    statement("'ALTER TABLE t CHANGE a b INT'"): "renames",
    statement("'RENAME TABLE t TO u'"): "renames",
    MIGRATION % "// deployer: after switch": "marked",
    MIGRATION % "/** Deployer: before-switch */ Schema::drop('t');": None,
    MIGRATION % "echo 'deployer: before switch'; Schema::drop('t');": "drops",
    table("dropColumn('a')").replace("\n", "\r\n"): "drops",
    MIGRATION % "exit(1);": None,
    "": None,
}


def test_the_classifier_reads_what_up_does(server):
    server.write("/tmp/migrations.php", php_source("php/migrations"))
    php = 'echo json_encode((require "/tmp/migrations.php")["classify"](null, json_decode(fgets(STDIN), true)));'
    answer = server.run(f"php -r {shlex.quote(php)}", stdin=json.dumps({"sources": list(CLASSES)}))
    assert answer.stderr == ""
    assert dict(zip(CLASSES, json.loads(answer.stdout), strict=True)) == CLASSES


def test_an_added_and_a_dropped_column_fail_no_request_and_guard_the_rollback(live, project):
    before = live.current()
    project.configure({"workers": {"mode": "none"}})
    faults.add_column(project)
    faults.drop_column(project)
    with Traffic(live, requests=30, jobs=0, paths=["/notes"]) as traffic:
        said = project.run("deploy").expect(0).stdout
    assert traffic.problems == {}
    order = ["drop_legacy_from_notes drops a table or column", "add_title_to_notes", "current ->", "drop_legacy"]
    assert [said.rindex(words) for words in order] == sorted(said.rindex(words) for words in order)

    refusal = project.run("rollback").expect(1).stdout
    assert "drop_legacy_from_notes" in refusal
    assert "--yes" in refusal
    assert live.current() != before
    result = project.run("rollback", "--yes", "--json").expect(0)
    assert [name[18:] for name in result.json["hosts"][0]["migrations"]] == [
        "add_title_to_notes",
        "drop_legacy_from_notes",
    ]
    assert "These migrations stay applied" in result.stderr
    assert live.current() == before

    # That was accepted, so it is not held against the next deploy.
    faults.answers_500(project)
    project.run("deploy").expect(2)


def test_an_automatic_rollback_across_a_drop_needs_attention(live, project):
    before = live.current()
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}})
    faults.answers_500(project)
    faults.add_column(project)
    assert "stay applied: 2025_01_01_000002_add_title_to_notes." in project.run("deploy").expect(2).stdout
    faults.drop_column(project)
    said = project.run("deploy").expect(4).stdout
    assert f"Release {before} may need what 2025_01_01_000003_drop_legacy_from_notes dropped" in said
    assert live.get("/").release == before


def test_a_drop_before_the_switch_is_followed_by_the_switch_even_without_the_client(live, project):
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": "before_switch"}})
    project.migration("hold", HOLD_IN_MIGRATION)
    faults.drop_column(project)
    client = project.start("deploy")
    wait_until_held(live)
    client.kill()
    let_go(live)
    wait_for_lock(live)
    assert (live.current(), live.get("/notes").status) == (live.releases()[1], 200)


@pytest.mark.parametrize(("database", "when", "code"), [("mariadb", "auto", 1), ("sqlite", "after_switch", 2)])
def test_a_failed_migration_names_what_ran_and_what_is_half_applied(live, project, database, when, code):
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": when}})
    if database == "mariadb":
        live.start_mariadb()
        project.run("deploy").expect(0)
    before = live.current()
    ran = project.migration("fine", "Schema::create('fine', fn (Blueprint $table) => $table->id());")
    faults.failing_migration(project)
    never = project.migration("never", "Schema::drop('notes');")

    (host,) = project.run("deploy", "--json").expect(code).json["hosts"]
    (problem,) = host["problems"]
    assert "fail_halfway failed, and may be half applied" in problem["message"]
    assert f"These ran before it, and stay: {ran}." in problem["message"]
    assert "Migration failed on purpose" in problem["detail"]
    assert host["migrations"] == [ran]
    assert never not in live.read(f"{live.path}/.deployer/history.json")
    assert (live.current(), live.get("/notes").status) == (before, 200)
    probe = """
        require 'vendor/autoload.php'; $app = require 'bootstrap/app.php';
        $app->make(Illuminate\\Contracts\\Console\\Kernel::class)->bootstrap();
        echo json_encode(array_map([$app['db']->getSchemaBuilder(), 'hasTable'], ['fine', 'halfway']));
    """
    assert live.run(f"cd {CURRENT}; php -r {shlex.quote(probe)}", user="deploy").stdout == "[true,true]"
