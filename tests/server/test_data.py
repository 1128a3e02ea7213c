"""SQLite databases, `.env`, uploads, and the accounts that must reach them."""

import pytest

from lab import CURRENT, SITE, Traffic, faults

pytestmark = pytest.mark.usefixtures("no_workers")


def sql(server, database, query):
    php = f'echo (new PDO("sqlite:{database}"))->query("{query}")->fetchColumn();'
    return server.run(f"php -r '{php}'", user="deploy").stdout


def recache(server, **env):
    server.set_env(**env)
    server.artisan("config:cache")
    server.run("systemctl restart php-fpm")


def test_a_first_deploy_needs_a_real_env_and_shares_the_default_database(server, project):
    server.set_env(DB_DATABASE=None)
    env = server.read(f"{SITE}/shared/.env")
    server.run(f"rm {SITE}/shared/*.sqlite {SITE}/shared/.env")
    project.write(".env.example", env)
    project.write("database/database.sqlite", "a developer's own")
    project.git("add", "--force", "database/database.sqlite")
    project.commit()
    assert "invoke env-push" in project.run("deploy").expect(1).stdout
    server.write(f"{SITE}/shared/.env", "# Nothing yet\n", owner="deploy")
    assert ".env is empty" in project.run("deploy").expect(1).stdout
    server.write(f"{SITE}/shared/.env", env.replace("APP_KEY=", "APP_KEY=\nOTHER="), owner="deploy")
    assert "APP_KEY is missing" in project.run("deploy").expect(1).stdout
    assert server.releases() == []

    server.write(f"{SITE}/shared/.env", env, owner="deploy")
    project.run("deploy").expect(0)
    assert '"count":1' in server.get("/notes").text
    project.run("deploy").expect(0)
    assert '"count":2' in server.get("/notes").text
    assert sql(server, f"{SITE}/shared/database/database.sqlite", "select count(*) from notes") == "2"


def test_a_database_inside_the_live_release_moves_out_with_every_write(by_hand, project):
    inside = f"{CURRENT}/database/database.sqlite"
    by_hand.run(f"mv {SITE}/shared/database.sqlite {inside}")
    recache(by_hand, DB_DATABASE=None)
    assert sql(by_hand, inside, "pragma journal_mode=wal") == "wal"
    # An open connection keeps the newest rows in the WAL file alone.
    holder = f'<?php $db = new PDO("sqlite:{inside}"); $db->query("select 1 from notes")->fetchAll(); sleep(600);'
    by_hand.write("/tmp/holder.php", holder)
    by_hand.spawn("php /tmp/holder.php", directory="/")
    faults.add_column(project)

    with Traffic(by_hand, requests=30, jobs=0, paths=["/notes"]) as traffic:
        project.run("deploy").expect(0)
        project.run("rollback").expect(0)
    assert traffic.problems == {}
    home = f"{SITE}/shared/database/database.sqlite"
    assert by_hand.infra.file(f"{home}-wal").size > 0
    assert sql(by_hand, home, "select count(*) from notes") == str(traffic.requests)
    assert sql(by_hand, home, "select count(distinct body) from notes") == "2"
    assert sql(by_hand, home, "pragma integrity_check") == "ok"


def test_a_database_that_cannot_be_moved_safely_is_refused(by_hand, project):
    by_hand.run(f"mv {SITE}/shared/database.sqlite {CURRENT}/app.sqlite")
    for path, words in ("app.sqlite", "leave a symlink"), (f"{SITE}/releases/first/app.sqlite", "pruned one day"):
        by_hand.set_env(DB_DATABASE=path)
        assert words in project.run("deploy").expect(1).stdout
    assert by_hand.releases() == ["first"]
    assert sql(by_hand, f"{CURRENT}/app.sqlite", "select count(*) from migrations") == "2"


def test_uploads_move_into_a_new_shared_path_and_a_shipped_database_stays_put(by_hand, project):
    by_hand.write(f"{CURRENT}/public/uploads/photo.txt", "photo", owner="deploy")
    by_hand.write(f"{CURRENT}/resources/postcodes.sqlite", "old", owner="deploy")
    connection = "'postcodes' => ['driver' => 'sqlite', 'database' => resource_path('postcodes.sqlite')],"
    project.replace("config/database.php", "'mysql' => [", f"{connection} 'mysql' => [")
    project.write("resources/postcodes.sqlite", "new")
    project.commit()
    project.configure({"shared": ["public/uploads"], "build": {"exclude": ["!resources/postcodes.sqlite"]}})
    with Traffic(by_hand, jobs=0, paths=["/uploads/photo.txt"]) as traffic:
        project.run("deploy").expect(0)
    assert traffic.problems == {}
    assert by_hand.read(f"{SITE}/shared/public/uploads/photo.txt") == "photo"
    assert by_hand.read(f"{CURRENT}/resources/postcodes.sqlite") == "new"


@pytest.mark.parametrize("has_acls", [True, False])
def test_php_fpm_under_another_account_can_write_and_strangers_cannot_read(server, project, has_acls):
    if not has_acls:
        server.run(f"mv {SITE} /tmp/app; mkdir {SITE}")
        server.mount(SITE, "ramfs")
        server.run(f"cp -a /tmp/app/. {SITE}; usermod -aG www-data deploy")
    server.fpm_user("www-data")
    server.set_env(CACHE_STORE="file", DB_DATABASE=None)
    server.run(f"chgrp www-data {SITE}/shared/.env")
    writes = "cache()->put(uniqid(), 1); logger()->error('hello'); file_put_contents(storage_path('app/a'), 'a');"
    for directory in "app/private", "exports/daily":
        project.write(f"storage/{directory}/.gitignore", "")
        writes += f"file_put_contents(storage_path('{directory}/a'), 'a');"
    # A view that is no older than its compiled file, as when both are written in one second.
    project.configure({"hooks": [{"after": "upload", "run": "touch -d '1 hour' resources/views/home.blade.php"}]})
    project.replace(faults.CONTROLLER, "$note = [", f"{writes} $note = [")
    project.commit()
    for count in 1, 2:
        assert "cannot write" not in project.run("deploy").expect(0).stdout
        assert f'"count":{count}' in server.get("/notes").text
        assert server.get("/").status == 200
    for directory in "app", "app/private", "exports/daily":
        assert server.infra.file(f"{SITE}/shared/storage/{directory}/a").user == "www-data"
    compiled = server.run(f"grep -l home.blade.php {CURRENT}/bootstrap/cache/views/*").stdout.strip()
    assert server.infra.file(compiled).mtime > server.infra.file(f"{CURRENT}/resources/views/home.blade.php").mtime
    project.configure({"workers": None})
    assert "User=www-data" in project.run("units").expect(0).stdout
    assert server.run(f"cat {CURRENT}/bootstrap/cache/config.php", user="daemon", check=False).stderr.endswith(
        "Permission denied\n"
    )
