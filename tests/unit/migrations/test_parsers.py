"""Seeded properties of the readers of PHP and SQL."""

import random

import pytest

from deployer.agent.php.database import Database
from deployer.agent.release.migrations import sql
from deployer.agent.release.migrations.changes import CREATE, DROP, RENAME, Change
from deployer.agent.release.migrations.reading import Reader
from deployer.agent.release.migrations.schema import Schema

NAMES = ["t", "Notes", "drop", "index", "two words", "a;b", "it's", "é", "(x", "a,b", "not null"]
SQL_GAPS = [" ", "\n", "\r\n\t", " /* drop table x; */ ", " -- it's; drop table y\n"]
PHP_GAPS = ["", " ", "\r\n", "/* Schema::drop('x'); */", "// it's }\n", "# )\n"]


@pytest.mark.parametrize("seed", range(5))
def test_sql_reads_the_same_however_it_is_written(seed):
    chance = random.Random(seed)
    for _ in range(100):
        table, one, other = chance.sample(NAMES, 3)
        mark = chance.choice('"`')
        t, a, b = (f"{mark}{name}{mark}" for name in (table, one, other))
        table, one, other = table.lower(), one.lower(), other.lower()
        forms = [
            (["drop", "table", "if", "exists", t, ",", a], [Change(DROP, table), Change(DROP, one)]),
            (
                ["alter", "table", t, "drop", a, ",", "drop", "column", b],
                [Change(DROP, table, n) for n in (one, other)],
            ),
            (["alter", "table", t, "rename", "column", a, "to", b], [Change(RENAME, table, one, other)]),
            (["alter", "table", t, "add", a, "int", "not", "null"], [Change(CREATE, table, one, is_required=True)]),
            (["alter", "table", t, "add", a, "text", "default", r"'not null; \'drop'"], [Change(CREATE, table, one)]),
        ]
        chosen = chance.choices(forms, k=3)
        words = [chance.choice([word, word.upper()]) for form, _ in chosen for word in (*form, ";")]
        text = "".join(word + chance.choice(SQL_GAPS) for word in words)
        assert sql.changes(text) == [change for _, changes in chosen for change in changes], text


@pytest.mark.parametrize("seed", range(5))
def test_php_reads_the_same_however_it_is_spaced_and_never_fails(seed):
    chance = random.Random(seed)
    code = "new~ class{~ function~ up~(~)~{~Schema~::~table~(~'t'~,~function~(~$t~)~{~"
    code += '$t~->~dropColumn~(~[~"a"~]~)~;~}~)~;~}~}'
    words = code.split("~")
    for _ in range(100):
        source = "<?php " + "".join(word + chance.choice(PHP_GAPS) for word in words)
        assert Reader({"m.php": source}.get)("m.php").changes == (Change(DROP, "t", "a", is_prefixed=True),), source

        noise = [*words, *"\\\"'$?<>.=", "fn", "=>", "foreach", "match", "use", "static", "DB::statement(", "<<<A\n"]
        broken = [chance.choice(noise) if chance.random() < 0.15 else word for word in words]
        assert Reader({"m.php": "<?php " + " ".join(broken)}.get)("m.php").marker == ""
        assert all(
            change.table
            for change in sql.changes(" ".join(chance.choices([*noise, "drop table", "alter table t"], k=8)))
        )


def test_deep_nesting_and_endless_recursion_end():
    for body in "(" * 5000, "static " * 5000, "$a = " * 5000, "$this->up();":
        reading = Reader({"m.php": f"<?php function up() {{ {body} }}"}.get)("m.php")
        assert not [change for change in reading.changes if change.action == DROP]


@pytest.mark.parametrize(
    ("script", "dropped"),
    [
        (
            'create table "__temp__t" ("id" integer, "a" text); drop table "t"; alter table "__temp__t" rename to "t"',
            [],
        ),
        (
            "CREATE TEMPORARY TABLE __temp__t AS SELECT id FROM t; DROP TABLE t; CREATE TABLE t; DROP TABLE __temp__t",
            ["t.a"],
        ),
    ],
)
def test_a_sqlite_rebuild_drops_only_the_columns_that_it_leaves_out(script, dropped):
    schema = Schema(lambda connection: Database(tables={"t": {"id": False, "a": False}}))
    effects = [effect for change in sql.changes(f"{script}; drop table t") for effect in schema.apply(change)]
    assert [(effect.meaning, effect.change.name) for effect in effects] == [("drops", name) for name in [*dropped, "t"]]
