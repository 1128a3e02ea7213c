"""Each migration's kind, and the order of several, from their source and the schema."""

import pytest

from deployer.agent.php.database import Database
from deployer.agent.release.migrations import order, pending
from deployer.agent.release.migrations.kinds import Migration
from deployer.agent.release.migrations.reading import Reader
from deployer.agent.release.migrations.schema import Schema
from lab.project import MIGRATION

# True for a column that an insert must name.
TABLES = {
    "t": {"id": False, "a": False, "b": False, "must": True, "deleted_at": False, "o_id": True, "o_type": True},
    "u": {"id": False, "c": False},
    "v": {"": False},
    "people": {"id": False, "name": False},
}
APP = {
    "composer.json": '{"autoload": {"psr-4": {"App\\\\": "app/", "Database\\\\Seeders\\\\": ["database/seeders"]}}}',
    "app/Tidy.php": """<?php namespace App; use Illuminate\\Support\\Facades\\{DB, Schema as S};
        class Tidy {
            const SQL = 'alter table t rename column a to z';
            public function __construct(private $table = 'u') {}
            static function column($table, $column) { S::table($table, fn ($t) => $t->dropColumn($column)); }
            function run() { DB::unprepared(self::SQL); }
            function handle() { S::drop('u'); }
        }""",
    "app/Drops.php": "<?php namespace App; trait Drops { function dropIt() { \\Schema::drop($this->table); } }",
    "app/Base.php": "<?php namespace App; abstract class Base extends Migration { function up() { $this->go(); } }",
    "app/Models/Person.php": "<?php namespace App\\Models; class Person extends Model { protected $table = 'people'; }",
    "database/sql/drop.sql": "-- it's old\r\nDROP TABLE u;\r\n",
}


def table(change, name="t"):
    return f"Schema::table('{name}', function (Blueprint $table) {{ $table->{change}; }});"


def statement(sql):
    return f"DB::statement({sql});"


def create(name):
    return f"Schema::create('{name}', function (Blueprint $table) {{ $table->id(); $table->string('n'); }});"


def create_with(column):
    return table(column, "new").replace("Schema::table", "Schema::create")


def arrange(bodies, setting="auto", skipped=(), **database):
    sources = [body if body.startswith("<?php") else MIGRATION % body for body in bodies]
    files = APP | {f"database/migrations/{number}.php": source for number, source in enumerate(sources)}
    due = [Migration(str(n), f"database/migrations/{n}.php", n in skipped) for n in range(len(sources))]
    schema = Schema(lambda connection: Database(**{"name": connection or "main", "tables": TABLES} | database))
    return order.arrange(due, [Reader(files.get)(each.path) for each in due], schema, setting)


ADDS = [
    "",
    "exit(1);",
    "<?php",
    create("new"),
    create("new") + table("string('more')", "new") + table("renameColumn('n', 'm')", "new"),
    "Schema::dropIfExists('new');" + create("new"),
    create("scratch") + "Schema::drop('scratch');",
    table("string('x')->nullable()"),
    table("integer('x')->default(0)"),
    table("timestamp('x')->useCurrent()"),
    table("timestamps(); $table->softDeletesTz('gone_at'); $table->rememberToken(); $table->nullableMorphs('m')"),
    table("foreignId('u_id')->nullable()->constrained()"),
    table("bigIncrements('x'); $table->unsignedBigInteger('y', true)"),
    table("id(); $column = $table->string('x'); $column->nullable()"),
    table("string('a', 500)->nullable()->change()"),
    table("string('must', 500)->change()"),
    table("dropIndex('i'); $table->dropForeign(['a']); $table->dropUnique('u'); $table->renameIndex('a', 'b')"),
    table("string('dropColumn')->nullable()"),
    "if (! Schema::hasColumn('t', 'must')) {" + table("string('must')") + "}",
    "rename('a', 'b'); // $table->dropColumn('a');",
    "Log::info('Do not drop table t');",
    "} public function down() { Schema::drop('t'); DB::statement('DROP TABLE t');",
    "echo \"{$a['x']} ${b}\"; } public function down() { Schema::drop('t');",
    "} function down() { $this->a(); } function a() { Schema::drop('t');",
    statement("'ALTER TABLE t ADD x INT'"),
    statement('"ALTER TABLE t ADD x INT NOT NULL DEFAULT 1, ADD INDEX i (x), ADD y INT CHECK (y IS NOT NULL)"'),
    statement("'ALTER TABLE t DROP INDEX i, DROP FOREIGN KEY f, RENAME INDEX a TO b'"),
    statement("'ALTER TABLE t ALTER COLUMN must DROP NOT NULL'"),
    statement("'ALTER TABLE t CHANGE a a BIGINT NULL'"),
    statement("'DROP INDEX i ON t'"),
    statement("'DROP TEMPORARY TABLE scratch'"),
    statement("'CREATE OR REPLACE VIEW v AS SELECT 1'"),
    statement("\"UPDATE t SET a = 'x; drop table t' -- drop table u\""),
    "/** Deployer: before-switch */ Schema::drop('t');",
    "Artisan::call('tidy');",
    statement("'ALTER TABLE t ALTER a TYPE text, ALTER a SET NOT NULL, ALTER COLUMN a SET DEFAULT 1'"),
]
REMOVES = [
    table("dropColumn('a')"),
    table("dropColumn('a')").replace(" ", "\r\n"),
    table("DROPCOLUMN(['a', 'b'])"),
    table("dropColumn(columns: 'a')"),
    table("dropForeign(['a']); $table->dropColumn('a')"),
    table("dropSoftDeletes()"),
    table("string('must')->nullable()->change()") + table("dropColumn('must')"),
    "Schema::dropIfExists('t');",
    "Schema::dropIfExists('never_was');",
    "Schema::dropColumns('t', ['a']);",
    "Schema::connection('other')\n  ->drop('t');",
    "DB::connection('sqlite')->statement('alter table t drop column a');",
    "DB::connection()->getSchemaBuilder()->table('t', fn ($t) => $t?->dropColumn('a'));",
    "$this->a(); } function a() { self::b(); } static function b() { $this->a(); Schema::drop('t');",
    "tidy(); function tidy() { Schema::drop('t'); }",
    "foreach (['t', 'u'] as $name) Schema::table($name, fn ($t) => $t->dropColumn('a'));",
    "collect(['t', 'u'])->each(fn ($name) => Schema::drop($name));",
    "Schema::table(config('x.table'), fn ($t) => $t->dropColumn('a'));",
    "Schema::drop('u'); Artisan::call('permission:cache-reset');",
    "DB::table('u')->where('c', 1)->delete();" + table("dropColumn('a')"),
    "<?php return new class extends Vendor { function change() { Schema::drop('t'); } };",
    "<?php return new class extends \\App\\Base { function go() { Schema::drop('t'); } };",
    "<?php use App\\Drops; return new class { use Drops; var $table = 't'; function up() { $this->dropIt(); } };",
    "<?php class A extends Migration { public function UP(): void { Schema::drop('t'); } }",
    "\\App\\Tidy::column('t', 'a');",
    "\\App\\Tidy::dispatchSync();",
    "DB::unprepared(file_get_contents(database_path('sql/drop.sql')));",
    "DB::unprepared(File::get(__DIR__.'/../sql/drop.sql'));",
    statement("'alter table `t` drop `a`'"),
    statement('\'ALTER TABLE IF EXISTS ONLY "public"."t" DROP COLUMN IF EXISTS a CASCADE\''),
    statement("'DROP ' . 'TABLE ' . $name"),
    statement("sprintf('DROP TABLE %s', 'u')"),
    statement(r'"ALTER TABLE $t\nDROP a"'),
    statement("'DROP MATERIALIZED VIEW v'"),
    statement("'DO $$ BEGIN IF true THEN ALTER TABLE t DROP COLUMN a; END IF; END $$'"),
    "if ($x) { $sql = 'select 1'; } else { $sql = 'DROP TABLE'; } $sql .= ' u'; DB::statement($sql);",
    "echo 'deployer: before switch'; Schema::drop('t');",
]
BREAKS_BOTH = {
    table("renameColumn('a', 'z')"): "renames t.a",
    "Schema::rename('t', 'z');": "renames t",
    statement("<<<SQL\nALTER TABLE t\n  RENAME COLUMN a TO z\nSQL"): "renames t.a",
    statement("'ALTER TABLE t CHANGE a z INT'"): "renames t.a",
    statement("'RENAME TABLE t TO z'"): "renames t",
    "(new \\App\\Tidy)->run();": "renames t.a",
    "Schema::dropIfExists('t');" + create("t"): "drops t and creates it again",
    statement("'DROP VIEW v'") + statement("'CREATE VIEW v AS SELECT 1'"): "drops v and creates it again",
    table("string('x')"): "adds t.x, which is required and has no default",
    table("string('x')->nullable(false)"): "adds t.x, which is required and has no default",
    table("foreignIdFor(\\App\\Models\\Person::class)"): "adds t.person_id, which is required and has no default",
    table("morphs('m')"): "adds t.m_id, which is required and has no default",
    table("after('id', fn ($t) => $t->text('x'))"): "adds t.x, which is required and has no default",
    statement("'ALTER TABLE t ADD COLUMN x DECIMAL(8, 2) NOT NULL'"): "adds t.x, which is required and has no default",
    table("string('a')->change()"): "makes t.a required, with no default",
    statement("'ALTER TABLE t ALTER a SET NOT NULL'"): "makes t.a required, with no default",
    statement("'ALTER TABLE t ALTER a SET NOT NULL, ALTER b SET DEFAULT 1'"): "makes t.a required, with no default",
    table("dropColumn('must')"): "drops t.must, which is required and has no default",
    table("dropMorphs('o')"): "drops t.o_id, which is required and has no default",
    table("string('x')->nullable(); $table->dropColumn('a')"): "drops t.a, and also changes t.x",
    "DB::table('t')->update(['b' => DB::raw('a')]);" + table("dropColumn('a')"): "drops t.a, and also moves its rows",
    "DB::table('u')->insert(['c' => 1]);" + table("dropColumn('a')"): "drops t.a, and also writes rows",
    statement("'update u set c = 1'") + table("dropColumn('a')"): "drops t.a, and also writes rows",
    "Artisan::call('app:move');" + table("dropColumn('a')"): "drops t.a, and also writes rows",
    statement("'insert into t (a) select c from u'") + "Schema::drop('u');": "drops u, and also moves its rows",
    "foreach (DB::table('t')->get() as $row) { DB::table('u')->insert(['c' => $row->a]); }"
    + table("dropColumn('a')"): "drops t.a, and also moves its rows",
}


@pytest.mark.parametrize("body", ADDS)
def test_what_only_adds_runs_before_the_switch(body):
    assert [(each.kind, each.when, each.breaks) for each in arrange([body])] == [("adds", "before_switch", None)]


@pytest.mark.parametrize("body", REMOVES)
def test_what_only_removes_runs_last(body):
    assert [(each.kind, each.when, each.breaks) for each in arrange([body])] == [("removes", "after_proof", "drops")]


@pytest.mark.parametrize(("body", "reason"), BREAKS_BOTH.items())
def test_what_breaks_both_runs_with_traffic_held(body, reason):
    assert [(each.kind, each.when, each.reason) for each in arrange([body])] == [("breaks_both", "held", reason)]


def test_a_prefix_a_lenient_mysql_and_doctrines_change_are_taken_into_account():
    lenient = arrange([table("string('x')"), table("dropColumn('must')")], is_strict=False)
    assert [each.kind for each in lenient] == ["adds", "removes"]
    assert arrange([table("dropColumn('must')", "")], prefix="t")[0].kind == "breaks_both"
    assert arrange([table("string('a')->change()")], change_keeps_modifiers=True)[0].kind == "adds"
    strict = table("string('a')->nullable(false)->change()")
    assert arrange([strict], change_keeps_modifiers=True)[0].kind == "breaks_both"


DROP, RENAME, ADD = table("dropColumn('a')"), table("renameColumn('b', 'z')"), table("string('x')->nullable()")
COPY = "DB::table('t')->update(['x' => DB::raw('a')]);"
BACKFILL = "/* deployer: after switch */ DB::table('t')->update(['b' => 1]);"


@pytest.mark.parametrize(
    ("bodies", "moments"),
    [
        ([DROP, ADD], "last before"),
        ([DROP, create("new"), RENAME], "last before held"),
        (
            [table("dropForeign(['a']); $table->dropColumn('a')"), table("foreignId('x')->nullable()->index()")],
            "last before",
        ),
        ([DROP, "\\App\\Models\\Person::create(['name' => 1]); dispatch(new \\App\\Tidy);"], "last before"),
        (["Schema::drop('u');", ADD], "last before"),
        ([DROP, table("integer('a')->nullable()")], "held held"),
        ([DROP, table("string('x')->nullable()->after('a')")], "held held"),
        ([DROP, table("renameColumn('b', 'a')")], "held held"),
        (["Schema::drop('u');", create("u")], "held held"),
        (["Schema::drop('people');", "\\App\\Models\\Person::create([]);"], "held held"),
        ([table("dropUnique(['b']); $table->dropColumn('a')"), "DB::table('t')->insert([]);"], "held held"),
        ([DROP, "Artisan::call('tidy');"], "held held"),
        (["Artisan::call('tidy');", DROP], "before last"),
        ([RENAME, table("index('z')"), ADD], "held held before"),
        ([RENAME, table("dropColumn('z')")], "held last"),
        (["Schema::rename('u', 'w');", table("string('x')->nullable()", "w")], "held held"),
        ([create("new"), table("string('x')", "new"), table("dropColumn('n')", "new")], "before before before"),
        ([ADD, "DB::table('t')->update(['x' => 1]);", table("string('x')->change()")], "before held held"),
        ([ADD, COPY, DROP], "before held last"),
        ([ADD, "/* deployer: before switch */" + COPY, DROP], "before before last"),
        ([ADD, COPY], "before before"),
        (["Artisan::call('db:seed');", create("new"), "Schema::drop('u');"], "before before last"),
        (["DB::table('u')->update(['c' => 'a']);", DROP], "before last"),
        ([statement("'insert into t (a) select c from u'"), "Schema::drop('u');"], "held last"),
        (["Schema::rename('u', 'teams');", create_with("foreignId('team_id')->constrained()")], "held held"),
        (["Schema::rename('u', 'teams');", create_with("foreignIdFor(\\Team::class)->constrained()")], "held held"),
        (["Schema::rename('u', 'teams');", create_with("foreignId('user_id')->constrained()")], "held before"),
        ([create("permissions") + DROP, "\\Spatie\\Models\\Permission::findOrCreate('edit');"], "held held"),
        ([create("person_role") + DROP, "$person->roles()->attach(1);"], "held held"),
        ([create("permissions") + DROP, ADD + "\\Illuminate\\Support\\Str::random();"], "held before"),
        (["Schema::drop('u');", "\\Spatie\\Models\\Permission::create([]);"], "last before"),
        ([table("string('must')->nullable()->change()"), table("dropColumn('must')")], "before last"),
        (["Schema::dropIfExists('new');", create("new")], "before before"),
        ([BACKFILL, ADD], "after before"),
        ([BACKFILL, table("unique('b')")], "after after"),
        ([BACKFILL, table("renameColumn('c', 'z')", "u")], "after held"),
        ([BACKFILL, RENAME], "held held"),
        (["/* deployer: after switch */", ADD], "after after"),
        (["/* deployer: after switch */" + DROP], "after"),
        (["/* deployer: after switch */" + RENAME], "held"),
    ],
)
def test_one_overtakes_another_only_when_they_are_independent(bodies, moments):
    words = {"before_switch": "before", "held": "held", "after_switch": "after", "after_proof": "last"}
    assert " ".join(words[each.when] for each in arrange(bodies)) == moments


def test_a_removal_that_another_must_follow_says_so():
    first, _ = arrange([DROP, table("integer('a')->nullable()")])
    assert (first.kind, first.reason) == ("breaks_both", "drops t.a, and 1 must follow it")


@pytest.mark.parametrize(
    ("setting", "moments"),
    [("before_switch", ["before_switch"] * 3), ("after_switch", ["after_switch", "after_switch", "held"])],
)
def test_the_setting_overrides_the_kinds(setting, moments):
    assert [each.when for each in arrange([ADD, DROP, RENAME], setting)] == moments


def test_a_skipped_migration_holds_nothing_and_counts_as_no_drop():
    arranged = arrange([ADD, RENAME, table("index('b')")], skipped=[1])
    assert [(each.when, each.breaks) for each in arranged] == [
        ("before_switch", None),
        ("after_proof", None),
        ("before_switch", None),
    ]


@pytest.mark.parametrize(
    ("body", "breaks"),
    [
        (ADD + create("new") + table("string('b', 500)->change()"), None),
        (ADD + DROP, "drops"),
        ("Schema::dropIfExists('u');" + create("u"), "drops"),
        (RENAME, "renames"),
        (table("string('a')->nullable(false)->change()"), "requires"),
    ],
)
def test_what_a_migration_that_has_run_already_may_break(body, breaks):
    files = {"database/migrations/one.php": MIGRATION % body}
    assert pending.breaks(files.get, ["one"]) == {"one": breaks}
