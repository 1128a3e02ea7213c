import json
import random

from deployer.protocol import envfile
from lab import CURRENT, SITE, Traffic, faults
from lab.server import ENV
from tests.server.checks import assert_all_on

FILE = f"{SITE}/shared/.env"


def can_read(server, user, path=FILE):
    return server.run(f"runuser -u {user} -- cat {path}", check=False).returncode == 0


def cached(server, key):
    php = f'require "vendor/autoload.php"; echo (require "./bootstrap/cache/config.php")["app"]["{key}"];'
    return server.run(f"cd {SITE}/current; php -r '{php}'").stdout


def test_a_file_saved_on_windows_reaches_an_empty_server_and_only_the_sites_accounts(server, project):
    server.run(f"rm -r {SITE}/shared; useradd jobs; useradd stranger; setfacl -m d:u:stranger:rx {SITE}")
    server.fpm_user("www-data")
    server.supervisor(user="jobs", autostart=False)
    text = ENV.replace("APP_NAME=Lab", 'APP_NAME="Café \\"Zoë\\""')
    (project.path / ".env.production").write_text(text, "utf-8-sig", newline="\r\n")

    assert "invoke env-push" in project.run("deploy").expect(1).output
    assert project.run("env-push", "--json").expect(0).json["outcome"] == "written"

    assert server.infra.file(FILE).content == text.encode()
    readers = [user for user in ("deploy", "www-data", "jobs", "stranger", "nobody") if can_read(server, user)]
    assert readers == ["deploy", "www-data", "jobs"]
    server.run("rm /etc/supervisor/conf.d/worker.conf; supervisorctl update")
    project.run("deploy").expect(0)
    assert cached(server, "name") == 'Café "Zoë"'


def test_pull_diff_and_push_under_traffic(live, project):
    old = live.current()
    live.supervisor()
    live.wait_for_workers(2, old)
    local = project.path / ".env.production"
    assert "git does not ignore" in project.run("env-pull").expect(0).output
    assert (local.read_text(), local.stat().st_mode & 0o777) == (ENV, 0o600)

    local.write_text(ENV.replace("=production", "=Renamed").replace("REDIS_HOST=127.0.0.1\n", "NEW_ONE=its-value\n"))
    assert "--force" in project.run("env-pull").expect(1).output
    diff = project.run("env-diff", "--json").expect(1)
    assert diff.json["hosts"] == [
        {"host": "web1", "added": ["NEW_ONE"], "changed": ["APP_ENV"], "removed": ["REDIS_HOST"]}
    ]
    assert "its-value" not in diff.output and "Renamed" not in diff.output
    assert "~ APP_ENV" in project.run("env-push", "--dry").expect(0).output
    assert live.read(FILE) == ENV

    project.change()  # What is live goes out again, not what is checked out.
    with Traffic(live) as traffic:
        report = project.run("env-push", "--json", "--remove", "REDIS_HOST").expect(0).json
    assert traffic.problems == {}
    assert report["release"] != old
    assert_all_on(live, report["release"], 2)
    assert (cached(live, "env"), live.get().version, live.read(FILE)) == ("Renamed", "v1", local.read_text())
    assert live.run(f"readlink {SITE}/current/.env").stdout.strip() == FILE
    [backup] = live.run(f"ls {SITE}/.deployer/env-backups/*").stdout.split()
    assert (live.read(backup), can_read(live, "nobody", backup)) == (ENV, False)
    assert live.run(f"ls -d {FILE}*").stdout.split() == [FILE]


def test_a_push_that_fails_is_undone_on_either_side_of_the_switch(go_live, project):
    faults.on_boot(project, f"if (config('app.env') === 'Bad' && {faults.MANAGED_WORKER}) exit(9);")
    live = go_live()
    old = live.current()
    live.supervisor()
    live.wait_for_workers(2, old)
    live.allow_sudo("/usr/bin/supervisorctl")
    project.run("env-pull").expect(0)
    failures = [
        ("APP_KEY=base64:b", "APP_KEY=base64:c", 1, "would replace APP_KEY"),
        ("APP_DEBUG=false", "APP_DEBUG=true", 1, "APP_DEBUG"),
        ("REDIS_HOST=127.0.0.1", "REDIS_HOST=/no/such/socket", 1, "cannot reach its cache"),
        ("APP_NAME=Lab", "APP_NAME=Other", 1, "changes the queue's prefix"),
        ("APP_ENV=production", "APP_ENV=Bad", 2, "The previous .env is back"),
    ]
    for before, after, code, words in failures:
        project.write(".env.production", ENV.replace(before, after))
        assert words in project.run("env-push").expect(code).output
        assert live.read(FILE) == ENV
        assert live.run(f"ls -d {FILE}*").stdout.split() == [FILE]
        assert_all_on(live, old, 2)


def test_a_line_that_laravel_cannot_read_is_named_and_a_push_mends_it(live, project):
    live.set_env(MAIL_FROM_NAME="My Shop")
    stopped = project.run("deploy").expect(1)
    assert ".env, line 11: the value of MAIL_FROM_NAME has a space" in stopped.output
    project.configure({"workers": {"mode": "none"}})
    project.run("env-pull").expect(0)
    project.write(".env.production", ENV + 'MAIL_FROM_NAME="My Shop"\n')
    project.run("env-push").expect(0)
    assert live.read(FILE).endswith('"My Shop"\n')


def test_a_push_keeps_what_was_changed_on_the_server_and_can_be_undone(live, project):
    project.configure({"workers": {"mode": "none"}})
    live.set_env(MAIL_PASSWORD="the-first")
    assert "no earlier .env" in project.run("env-push", "--undo").expect(1).output
    project.run("env-pull").expect(0)
    project.replace(".env.production", "APP_ENV=production", "APP_ENV=Pushed")
    live.set_env(STRIPE_SECRET="added-on-the-server", MAIL_PASSWORD="the-second")
    edited = live.read(FILE)
    for flags, names in ([["--force"], ["STRIPE_SECRET"]], [[], ["STRIPE_SECRET", "MAIL_PASSWORD"]]):
        said = project.run("env-push", *flags).expect(1).output
        assert all(name in said for name in names) and "the-second" not in said and "added-on" not in said
        assert live.read(FILE) == edited

    project.replace(".env.production", "the-first", "the-second\nADDED=1")
    project.run("env-push", "--remove", "STRIPE_SECRET").expect(0)
    pushed = project.read(".env.production")
    assert (live.read(FILE), cached(live, "env")) == (pushed, "Pushed")

    assert "+ STRIPE_SECRET" in project.run("env-push", "--undo", "--dry").expect(0).output
    project.run("env-push", "--undo").expect(0)
    assert (live.read(FILE), cached(live, "env"), live.get().release) == (edited, "production", live.current())
    project.run("env-push", "--file-only", "--remove", "STRIPE_SECRET").expect(0)
    live.set_env(LATER="1")
    assert "LATER" in project.run("env-push", "--undo").expect(1).output
    assert live.read(FILE) == pushed + "LATER=1\n"


def test_a_push_refuses_only_the_migrations_that_its_own_database_lacks(live, project):
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": "never"}})
    faults.drop_column(project)
    project.run("deploy").expect(0)
    project.configure({"migrate": None})
    live.run(f"touch {SITE}/shared/empty.sqlite", user="deploy")
    project.run("env-pull").expect(0)
    project.write(".env.production", ENV.replace("database.sqlite", "empty.sqlite"))
    assert "lacks 2 of the app's migrations" in project.run("env-push").expect(1).output
    project.write(".env.production", ENV + "ADDED=1\n")
    project.run("env-push").expect(0)
    live.run(f"sed -i 's/database\\.sqlite/gone.sqlite/' {CURRENT}/bootstrap/cache/config.php")
    project.write(".env.production", ENV + "ADDED=2\n")
    project.run("env-push").expect(0)  # Although the live release cannot say what has run.
    assert "legacy" in live.run(f"grep -ao '\"legacy\"' {SITE}/shared/database.sqlite").stdout


def test_a_byte_order_mark_and_a_lone_quote_in_a_comment_stop_nothing(live, project):
    project.configure({"workers": {"mode": "none"}})
    live.run(f"cat >{FILE}", stdin=f'\ufeff{ENV}# as in NAME="\n')
    project.run("deploy").expect(0)

    text = ENV.replace("APP_ENV=production", '# as in NAME="\nAPP_ENV=Seen')
    if live.image.laravel <= 10:  # Its parser really drops the rest of the file.
        live.run(f"cat >{FILE}", stdin=ENV + '# as in NAME="\nMAIL_HOST=mail\n')
        assert "ignores MAIL_HOST" in project.run("deploy").expect(1).output
        live.run(f"cat >{FILE}", stdin=ENV)
    project.run("env-pull").expect(0)
    project.write(".env.production", text + "DB_PASSWORD=abc#def\n")
    assert "line 12: the value of DB_PASSWORD" in project.run("env-push").expect(1).output
    project.write(".env.production", text)
    project.run("env-push").expect(0)
    assert cached(live, "env") == "Seen"


def test_a_fleet_takes_one_file_unless_its_hosts_differ(servers, project):
    fleet = servers(2)
    project.configure({"workers": {"mode": "none"}})
    fleet[1].set_env(REGION="east")
    project.write(".env.production", ENV.replace("=Lab", "=First"))
    assert "differ from each other" in project.run("env-push").expect(1).output
    project.run("env-push", "--force").expect(0)
    project.run("deploy").expect(0)
    project.write(".env.production", ENV.replace("=Lab", "=First").replace("=production", "=Second"))
    release = project.run("env-push", "--json").expect(0).json["release"]
    assert [(server.current(), cached(server, "env")) for server in fleet] == [(release, "Second")] * 2

    fleet[1].dispatch()
    fleet[1].set_env(QUEUE_CONNECTION="database")
    assert "web2: This changes the queue's driver, so 1 job" in project.run("deploy").expect(1).output
    assert [server.current() for server in fleet] == [release] * 2


def test_we_read_and_refuse_the_same_files_as_laravel(server):
    chance = random.Random(1)
    # Versions differ on `export` before a one-letter name, and on letters beyond ASCII in names. We accept both.
    pieces = ["A=", "B=", "\nC=", "\nexport DD=", '="', '"', '"', "'", " ", "#", "\\", "n", "x", "\n", "\r\n", "="]
    pieces += ["é"] * (server.image.laravel > 8)
    texts = ["A=" + "".join(chance.choices(pieces, k=chance.randint(0, 7))) for _ in range(4000)]
    php = r"""<?php require '/usr/share/php/Dotenv/autoload.php';
        echo json_encode(array_map(function ($text) {
            try { return (object) array_map('strval', Dotenv\Dotenv::parse($text)); }
            catch (Throwable $e) { return null; }
        }, json_decode(file_get_contents('/root/texts.json'))));"""
    server.write("/root/texts.json", json.dumps(texts))
    answers = json.loads(server.run("php", stdin=php).stdout)
    assert 500 < answers.count(None) < 3000
    for text, laravel in zip(texts, answers, strict=True):
        mistakes = [entry.mistake[0] for entry in envfile.entries(text) if entry.mistake]
        # Laravel drops the rest of such a file without a word, and we refuse it.
        is_unclosed = any("never closed" in mistake for mistake in mistakes)
        # The other images differ on which odd quote opens a value of several lines.
        has_odd_quotes = "\n" in text and any(line.count('"') % 2 or '\\"' in line for line in text.splitlines())
        # So do they on a lone quote in a comment, where we ask the release's own parser.
        is_unclosed |= bool(envfile.open_comments(f"{text}\nZ="))
        if not is_unclosed and (server.image.laravel == 10 or not has_odd_quotes):
            assert (None if mistakes else envfile.parse(text)) == laravel, text
