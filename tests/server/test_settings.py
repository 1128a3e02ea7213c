"""Which settings a release runs with, after a rollback, a deploy or a push that was cut off."""

from lab import SITE, Traffic, faults
from lab.interruptions import HELD, HOLD_IN_HOOK, wait_for_lock, wait_until_held
from lab.server import ENV
from tests.server.checks import assert_all_on

FILE = f"{SITE}/shared/.env"
OTHER_KEY = "base64:b3RoZXIta2V5LW90aGVyLWtleS1vdGhlci1rZXktISE="
NO_WORKERS = {"workers": {"mode": "none"}}


def notes_in(server, database):
    connect = f"import sqlite3; db = sqlite3.connect('{SITE}/shared/{database}')"
    count = f"{connect}; print(*db.execute('select count(*) from notes').fetchone())"
    return int(server.run("python3", user="deploy", stdin=count).stdout)


def assert_writes_to(server, database):
    before = notes_in(server, database)
    assert server.get("/notes").status == 200
    assert notes_in(server, database) == before + 1


def move_database(server, name):
    """Returns a .env that names the copy."""
    server.run(f"cp {SITE}/shared/database.sqlite {SITE}/shared/{name}", user="deploy")
    return ENV.replace("database.sqlite", name)


def never_revalidate(server):
    settings = "opcache.validate_timestamps=0\nopcache.file_update_protection=0\n"
    server.run("tee $(echo /etc/php/*/fpm/conf.d)/99-test.ini; systemctl restart php-fpm", stdin=settings)


def test_a_rollback_gives_the_previous_code_on_todays_settings(live, project):
    first = live.current()
    never_revalidate(live)
    assert_writes_to(live, "database.sqlite")  # OPcache now holds the first release's config for good.
    project.configure({"keep": 2, **NO_WORKERS})
    project.change()
    project.run("deploy").expect(0)
    moved = move_database(live, "moved.sqlite") + "REDIS_PASSWORD=a-new-password\n"
    live.run("redis-cli config set requirepass a-new-password")
    project.run("env-pull").expect(0)
    for text in (moved + "ONE=1\n", moved + "ONE=2\n"):
        project.write(".env.production", text)
        project.run("env-push").expect(0)
    live.supervisor(count=1)
    live.wait_for_workers(1, live.current())
    project.configure({"workers": None})

    with Traffic(live) as traffic:
        project.run("rollback").expect(0)
    assert traffic.problems == {}
    assert_all_on(live, first, 1)
    assert (live.get().version, live.read(FILE)) == ("v1", text)
    assert_writes_to(live, "moved.sqlite")
    live.wait_for_job(live.dispatch())
    config = f"{SITE}/current/bootstrap/cache/config.php"
    assert live.infra.file(config).mode == 0o640

    # The code that was left stays left, whichever of its releases was live.
    project.configure(NO_WORKERS)
    project.change()
    project.run("deploy").expect(0)
    built = live.run(f"stat -c %i.%y {config.replace('current', f'releases/{first}')}").stdout
    project.run("rollback").expect(0)
    assert (live.current(), live.run(f"stat -c %i.%y {config}").stdout) == (first, built)


def test_another_tools_release_gets_todays_settings_on_a_full_disk(by_hand, project):
    server, own = by_hand, f"{SITE}/releases/first/.env"
    server.run(f"rm {own}; cp {FILE} {own}; php {SITE}/current/artisan config:cache", user="deploy")
    never_revalidate(server)
    assert_writes_to(server, "database.sqlite")
    project.configure(NO_WORKERS)
    server.run(f"cat >{own} && cat {own} >{FILE}", stdin=move_database(server, "moved.sqlite") + "OLD=1\n")
    project.run("deploy").expect(0)
    server.set_env(OLD=None, DB_DATABASE=f"{SITE}/shared/third.sqlite")
    move_database(server, "third.sqlite")
    server.wait_until_quiet()
    server.limit_disk(free_bytes=0, free_inodes=0)

    project.run("rollback").expect(0)
    server.limit_disk()
    assert server.get().release == "first"
    assert_writes_to(server, "third.sqlite")
    assert server.read(own) == server.read(FILE)


def test_a_bad_file_that_was_never_proven_does_not_spoil_the_way_back(live, project):
    first = live.current()
    project.configure(NO_WORKERS)
    project.change()
    running = move_database(live, "moved.sqlite")
    live.run(f"cat >{FILE}", stdin=running)
    second = project.run("deploy", "--json").expect(0).json["release"]

    # The automatic way back returns to exactly what was serving.
    live.run(f"cat >{FILE}", stdin=move_database(live, "untried.sqlite"))
    faults.answers_500(project)
    project.run("deploy").expect(2)
    assert live.get().release == second
    assert_writes_to(live, "moved.sqlite")

    live.run(f"touch {SITE}/shared/empty.sqlite", user="deploy")
    edits = [
        ({"MAIL_FROM_NAME": "My Shop"}, "line 11"),
        ({"DB_DATABASE": f"{SITE}/shared/empty.sqlite"}, "has not been migrated"),
        ({"APP_KEY": OTHER_KEY}, "APP_KEY"),
        ({"REDIS_PORT": 1}, "cannot reach its cache"),
    ]
    for target, (edit, why) in zip([first, second] * 2, edits, strict=True):
        live.run(f"cat >{FILE}", stdin=running)
        live.set_env(**edit)
        assert why in project.run("rollback", "--to", target).expect(0).output
        assert live.get().release == target
        assert_writes_to(live, "moved.sqlite")
        assert live.run(f"readlink {SITE}/current/.env").stdout.strip() == FILE
        live.dispatch()


def test_a_killed_push_is_healed_by_the_next_run(live, project):
    first = live.current()
    project.configure(NO_WORKERS)
    pushed = move_database(live, "moved.sqlite")
    project.run("env-pull").expect(0)
    project.write(".env.production", pushed)

    def kill_a_push(step):
        live.run(f"rm -f {HELD}")
        project.configure(
            {"hooks": [{"before": step, "run": HOLD_IN_HOOK.replace("until", "while kill -0 $PPID && !")}]}
        )
        client = project.start("env-push")
        live.run(f"kill -KILL {wait_until_held(live)}")
        client.wait().expect(4)
        wait_for_lock(live)
        project.configure({"hooks": None})
        assert live.read(FILE) == pushed

    kill_a_push("health")
    assert "The previous .env is back" in project.run("rollback").expect(0).output
    assert (live.read(FILE), live.current()) == (ENV, first)
    assert live.run(f"ls -d {FILE}*").stdout.split() == [FILE]
    assert_writes_to(live, "database.sqlite")

    kill_a_push("switch")
    live.set_env(MENDED="by-hand")
    assert "edited since" in project.run("rollback").expect(0).output
    assert live.read(FILE) == pushed + "MENDED=by-hand\n"

    live.run(f"cat >{FILE}", stdin=ENV)
    kill_a_push("switch")
    project.run("deploy").expect(0)
    assert live.read(FILE) == ENV
    assert_writes_to(live, "database.sqlite")

    kill_a_push("prune")  # It had been proven.
    project.run("deploy").expect(0)
    assert live.read(FILE) == pushed


def test_a_deploy_refuses_to_strand_jobs_or_change_the_key_unless_that_was_accepted(live, project):
    first = live.current()
    project.configure(NO_WORKERS)
    live.dispatch(queue="mail", delay=3600)
    project.migration("add_tags", "Schema::create('tags', function (Blueprint $table) { $table->id(); });")
    project.replace("config/database.php", "'_database_'", "'-database-'")
    project.commit()
    said = project.run("deploy").expect(1).output
    assert "1 job" in said and "mail" in said and "prefix" in said and "--accept-settings" in said
    assert "add_tags" not in live.run(f"grep -ao add_tags {SITE}/shared/database.sqlite", check=False).stdout
    project.revert()

    live.set_env(APP_KEY=OTHER_KEY, REDIS_PREFIX="other_")
    for task in ("plan", "deploy"):
        said = project.run(task).expect(1).output
        assert "APP_KEY" in said and "1 job" in said and OTHER_KEY not in said
    project.run("plan", "--accept-settings").expect(0)
    services = f"{SITE}/current/bootstrap/cache/services.php"
    live.run(f"cp {services} {SITE}; echo '<?php broken(;' >{services}", user="deploy")
    said = project.run("deploy").expect(1).output
    assert "does not boot" in said and "APP_KEY" in said and "1 job" in said
    live.run(f"mv {SITE}/services.php {services}", user="deploy")
    assert live.releases() == [first]

    # The same Redis under another name holds the same jobs.
    live.run(f"cat >{FILE}", stdin=ENV.replace("REDIS_HOST=127.0.0.1", "REDIS_HOST=localhost"))
    project.run("deploy").expect(0)

    project.run("env-pull").expect(0)
    project.write(".env.production", live.read(FILE).replace("APP_NAME=Lab", "APP_NAME=Other"))
    project.run("env-push", "--file-only").expect(0)
    project.run("plan").expect(1)
    project.run("env-push", "--file-only", "--force").expect(0)
    project.run("deploy").expect(0)

    project.revert()  # The other prefix again, now that no job waits.
    project.run("deploy").expect(0)
    live.dispatch()
    assert "1 job that waits in default" in project.run("rollback").expect(3).output

    # Jobs that cannot be counted are not taken for none, and do not block the move away from a dead Redis.
    def lock_out_the_live_release(name):
        live.run(f"redis-cli -a one --no-auth-warning config set requirepass {name}")
        live.set_env(REDIS_PASSWORD=name, REDIS_PREFIX=f"{name}_")

    lock_out_the_live_release("one")
    said = project.run("deploy").expect(1).output
    assert "old queue cannot be read" in said and "--accept-settings" in said
    project.run("deploy", "--accept-settings").expect(0)
    lock_out_the_live_release("two")
    assert "old queue cannot be read" in project.run("rollback").expect(3).output
    live.dispatch()


def test_the_key_is_judged_by_what_the_release_can_decrypt(live, project):
    project.configure(NO_WORKERS)
    old_key = ENV.partition("APP_KEY=")[2].split()[0]
    live.set_env(APP_KEY=OTHER_KEY, APP_PREVIOUS_KEYS=old_key)
    project.replace("config/app.php", "'cipher' =>", "'previous_keys' => [env('APP_PREVIOUS_KEYS')], 'cipher' =>")
    project.commit()
    if project.laravel < 11:  # It ignores APP_PREVIOUS_KEYS, so the app is given what later versions have.
        live.write(f"{SITE}/current/bootstrap/cache/services.php", "<?php broken(;", owner="deploy")
        said = project.run("deploy").expect(1).output
        assert "changes APP_KEY" in said and "does not boot" in said
        faults.on_boot(
            project,
            r"""$this->app->extend('encrypter', fn ($own) => new class($own->getKey(), 'AES-256-CBC')
                extends \Illuminate\Encryption\Encrypter {
                public function decrypt($payload, $unserialize = true) {
                    $previous = new parent(base64_decode(substr(config('app.previous_keys')[0], 7)), 'AES-256-CBC');
                    try { return parent::decrypt($payload, $unserialize); }
                    catch (\Exception $error) { return $previous->decrypt($payload, $unserialize); }
                }
            });""",
        )
    project.run("deploy").expect(0)
    assert OTHER_KEY in live.read(f"{SITE}/current/bootstrap/cache/config.php")


DAMAGE = {
    "history": '{"version": 1, "releases": [{"id": 7}, "x"], "switches": {"a": 1}}',
    "journal": "\0\0\0\0",
    "beacon": '{"version": 1, "secret": null}',
    "freeze": '{"version": 1, "by"',
}


def test_damaged_state_is_set_aside_and_blocks_no_way_back(live, project):
    first, state = live.current(), f"{SITE}/.deployer"
    never_revalidate(live)
    live.get()
    project.configure({"keep": 3, **NO_WORKERS})
    live.run(f"mkdir {SITE}/shared/media; ln -s {SITE}/shared/media {SITE}/current/public/media", user="deploy")
    project.configure({"shared": ["public/media"]})
    second = project.run("deploy", "--json").expect(0).json["release"]
    project.configure({"shared": None})  # As a path that another tool shared, it is now known to the history alone.
    live.wait_until_quiet()
    for name, text in DAMAGE.items():
        live.write(f"{state}/{name}.json", text, owner="deploy")

    before = live.run(f"ls -l --full-time {state}").stdout
    listed = project.run("releases", "--json").expect(0)
    assert [release["id"] for release in listed.json["hosts"][0]["releases"]] == [second, first]
    assert "history.json is damaged" in listed.output
    assert "invoke unlock" in project.run("plan").expect(1).output
    assert live.run(f"ls -l --full-time {state}").stdout == before

    assert f"--to {first}" in project.run("rollback").expect(1).output
    report = project.run("rollback", "--to", first, "--json").expect(0).json
    assert (live.get().release, report["hosts"][0]["health"]["evidence"]) == (first, "the release named itself")
    assert "invoke unlock" in project.run("deploy").expect(1).output
    project.run("unlock").expect(0)
    assert {name: live.run(f"cat {state}/{name}.json.damaged").stdout for name in DAMAGE} == DAMAGE

    third = project.run("deploy", "--json").expect(0).json["release"]
    assert live.releases() == [first, second, third]
    assert live.run(f"readlink {SITE}/current/public/media").stdout == f"{SITE}/shared/media\n"
