import gzip
import signal
import subprocess
from pathlib import Path

import pytest

from lab import SITE, wait_until
from tests.server.databases import DATABASES, Database

# Each move keeps the sum of the two tables at 100. Between them in the dump lies a table that takes a while.
TABLES = "create table a_from (n int); create table z_to (n int); insert into a_from values (100); "
TABLES += "insert into z_to values (0); create table m_bulk (t text); insert into m_bulk values ('Zoë''s');"
TABLES += (
    "insert into m_bulk select * from m_bulk;" * 15
    + "create view total as select a.n + z.n as n from a_from a, z_to z;"
)
MOVE = "begin; update a_from set n = n - 1; update z_to set n = n + 1; commit;"


@pytest.mark.parametrize("kind", DATABASES)
def test_a_dump_that_is_taken_under_writes_loads_whole_and_consistent(live, project, kind):
    database = Database(live, kind)
    project.configure({"workers": {"mode": "none"}})
    if kind != "sqlite":
        project.run("deploy").expect(0)
    database(TABLES)
    live.write("/root/move.sh", f"while [ ! -e /root/stop ]; do echo '{MOVE}'; sleep 0.003; done | {database.client()}")
    live.run("systemd-run -q -u mover bash /root/move.sh")
    wait_until(lambda: database("select n from z_to;") != ["0"], what="the first write")
    result = project.run("db-dump", "--json", "--verbose").expect(0)
    live.run("systemctl is-active mover && touch /root/stop")  # No write of its has failed.

    file = Path(result.json["file"])
    assert (file.stat().st_mode & 0o777, file.stat().st_size) == (0o600, result.json["bytes"])
    assert project.git("status", "--porcelain") == "" and "lab-database-password" not in result.output
    assert (live.run(f"ls {SITE}/.deployer/backups").stdout, result.json["notes"]) == ("", [])
    copy = "/tmp/copy.sqlite" if kind == "sqlite" else "copy"
    if kind != "sqlite":
        database("create database copy;", "postgres" if kind == "postgresql" else "app")
    database(gzip.decompress(file.read_bytes()).decode(), copy)
    queries = "select n from total; select count(*), max(t) from m_bulk; select count(*) from migrations;"
    assert database(queries, copy) == ["100", "32768|Zoë's", "2"]
    if kind == "mariadb":
        database("create table loose (n int) engine = MyISAM;")
        assert "loose: the engine has no transactions" in project.run("db-dump").expect(0).output


def test_a_dump_that_fails_or_is_interrupted_leaves_no_file_and_keeps_the_old_one(live, project, tmp_path):
    (tmp_path / "dumps").mkdir()
    file = tmp_path / "dumps/app.sql.gz"
    file.write_text("the old one")
    dump = ["db-dump", "--file", str(file), "--force"]
    assert "add --force" in project.run(*dump[:-1]).expect(1).output
    assert "nowhere" in project.run(*dump, "--connection", "nowhere").expect(1).output

    def stand_in(script):
        live.write("/usr/local/bin/sqlite3", f'#!/bin/sh\ncase "$*" in *.dump*) {script};; esac\n')
        live.run("chmod +x /usr/local/bin/sqlite3")

    stand_in("head -c 1000000 /dev/urandom; echo 'disk I/O error' >&2")
    assert "disk I/O error" in project.run(*dump, "--json").expect(1).json["problems"][0]["detail"]
    stand_in("exec sleep 987")
    running = project.start(*dump)
    wait_until(lambda: "sleep 987" in live.run("ps -eo args").stdout, what="the dump to begin")
    running.signal(signal.SIGINT)
    running.wait().expect(1)
    wait_until(lambda: not live.run(f"ls {SITE}/.deployer/backups").stdout, what="the server to clean up")
    assert "sleep 987" not in live.run("ps -eo args").stdout
    assert [(each, each.read_text()) for each in file.parent.iterdir()] == [(file, "the old one")]

    live.run("rm /usr/local/bin/sqlite3")
    project.run(*dump).expect(0)
    assert b"CREATE TABLE" in subprocess.check_output(["gunzip", "-c", file])
