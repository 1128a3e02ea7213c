"""What the app writes into a release, edits on the server, and committed files in shared paths.

tests/unit/release/test_files.py has each case on its own.
"""

import json

import pytest

from lab import CURRENT, SITE, Traffic, faults

ROUTES = """
Route::get('/put', fn () => (int) app('filesystem')->disk(request('disk'))->put(request('path'), 'text'));
Route::get('/delete', fn () => (int) app('filesystem')->disk(request('disk'))->delete(request('path')));
Route::get('/list', fn () => app('filesystem')->disk(request('disk'))->allFiles());
"""

pytestmark = pytest.mark.usefixtures("no_workers")


def add_disks(project, **roots):
    disks = "".join(
        f"'{name}' => ['driver' => 'local', 'root' => {root}, 'visibility' => 'public'],"
        for name, root in roots.items()
    )
    project.replace("config/filesystems.php", "'disks' => [", f"'disks' => [{disks}")
    project.write("routes/web.php", project.read("routes/web.php") + ROUTES)


def served(server, *paths):
    return [page.text if page.status == 200 else page.status for page in map(server.get, paths)]


def test_what_the_app_wrote_is_at_the_same_path_after_deploys_and_rollbacks(server, project):
    server.fpm_user("www-data")
    server.run(f"chgrp www-data {SITE}/shared/.env")
    add_disks(project, uploads="public_path('uploads')", web="public_path()")
    project.write("public/uploads/default.txt", "first")
    project.write("public/avatars/.gitignore", "*\n!.gitignore\n")
    project.commit()
    project.run("deploy").expect(0)
    first = server.current()
    for disk, path in ("uploads", "2027/photo.txt"), ("uploads", "shell.php"), ("web", "avatars/me.txt"):
        assert server.get(f"/put?disk={disk}&path={path}").text == "1"
    for name in "logo", "doomed":
        server.write(f"{CURRENT}/public/{name}.txt", name, owner="www-data")
    server.write(f"{CURRENT}/public/private/scan.txt", "scan", owner="www-data")  # We may not move its folder.
    photo = server.infra.file(f"{CURRENT}/public/uploads/2027/photo.txt").inode

    # The hooks play the app: a request just before the switch, and an old job just after it.
    old = f"{SITE}/releases/{first}/public"
    late = [
        {"before": "switch", "run": f"echo -n early >{old}/early.txt; rm {old}/doomed.txt"},
        {"after": "switch", "run": f"echo -n late >{old}/late.txt; echo -n late >{old}/uploads/late.txt"},
    ]
    project.configure({"hooks": late, "keep": 2})
    project.write("public/uploads/default.txt", "second")
    project.commit()
    with Traffic(server, jobs=0, paths=["/uploads/2027/photo.txt", "/avatars/me.txt", "/logo.txt"]) as traffic:
        assert "public/uploads/shell.php" in project.run("deploy").expect(0).stdout
        paths = "/early.txt", "/late.txt", "/uploads/late.txt", "/doomed.txt", "/uploads/default.txt"
        assert served(server, *paths) == ["early", "late", "late", 404, "second"]
        assert not server.exists(f"{CURRENT}/public/uploads/shell.php")
        assert server.get("/put?disk=uploads&path=2027/next.txt").text == "1"
        assert server.get("/delete?disk=uploads&path=late.txt").text == "1"
        assert json.loads(server.get("/list?disk=uploads").text) == ["2027/next.txt", "2027/photo.txt", "default.txt"]
        server.run(f"rm {CURRENT}/public/early.txt; echo -n newer >{CURRENT}/public/newer.txt", user="deploy")

        project.configure({"hooks": None})
        project.run("rollback").expect(0)
        assert served(server, *paths, "/newer.txt") == [404, "late", 404, 404, "first", "newer"]
        for _ in range(2):
            project.run("deploy").expect(0)
    assert traffic.problems == {}
    assert served(server, *paths, "/newer.txt") == [404, "late", 404, 404, "second", "newer"]
    assert server.infra.file(f"{CURRENT}/public/uploads/2027/photo.txt").inode == photo
    assert server.get("/put?disk=web&path=logo.txt").text == "1"
    assert (served(server, "/private/scan.txt"), first in server.releases()) == (["scan"], True)

    server.run(f"chown deploy {old}/private")
    for _ in range(3):
        project.run("deploy").expect(0)
    assert (served(server, "/private/scan.txt", "/logo.txt"), first in server.releases()) == (["scan", "text"], False)


def test_another_tools_uploads_are_merged_into_a_shared_path_and_a_clash_is_refused(by_hand, project):
    files = {"uploads/a/live.txt": "live", "uploads/both.txt": "live", "media/found.txt": "found"}
    for path, text in files.items():
        by_hand.write(f"{CURRENT}/public/{path}", text, owner="deploy")
    for path in "a/shared.txt", "both.txt":
        by_hand.write(f"{SITE}/shared/public/uploads/{path}", "shared", owner="deploy")
    add_disks(project, media="public_path('media')")
    project.commit()
    project.configure({"shared": ["public/uploads"]})
    for task in "plan", "deploy":
        assert "public/uploads/both.txt" in project.run(task).expect(1).stdout
    assert served(by_hand, "/uploads/both.txt", "/uploads/a/shared.txt") == ["live", 404]

    by_hand.run(f"rm {SITE}/shared/public/uploads/both.txt")
    with Traffic(by_hand, jobs=0, paths=[f"/{path}" for path in files]) as traffic:
        project.run("deploy").expect(0)
    assert traffic.problems == {}
    assert served(by_hand, "/uploads/a/shared.txt", *(f"/{path}" for path in files)) == ["shared", *files.values()]


def test_an_edit_on_the_server_is_never_overwritten_silently(live, project):
    def copies():
        return live.run(f"cat {SITE}/.deployer/kept/*/public/robots.txt").stdout

    first = live.current()
    live.write(f"{CURRENT}/public/robots.txt", "edit 1;", owner="deploy")
    for task in "plan", "deploy":
        said = project.run(task).expect(1).stdout
        assert "public/robots.txt" in said and "--discard-edits" in said
    assert (live.releases(), live.get("/robots.txt").text) == ([first], "edit 1;")

    ours = [{"after": step, "run": f"echo '// {step}' >>routes/console.php"} for step in ("build", "switch")]
    project.configure({"hooks": [*ours, {"before": "switch", "run": "rm -f .gitignore"}]})
    project.run("deploy", "--discard-edits").expect(0)
    assert (live.get("/robots.txt").text, copies()) == (project.read("public/robots.txt"), "edit 1;")

    live.run(f"chmod -R g+w {CURRENT}/")
    live.write(f"{CURRENT}/public/robots.txt", "now committed", owner="deploy")
    project.write("public/robots.txt", "now committed")
    project.commit()
    for task in "plan", "deploy":
        project.run(task).expect(0)
    project.write("../pushed.env", live.read(f"{SITE}/shared/.env") + "ADDED=1\n")
    project.run("env-push", "--file", "../pushed.env").expect(0)

    live.write(f"{CURRENT}/public/robots.txt", "edit 2;", owner="deploy")
    project.write("../pushed.env", live.read(f"{SITE}/shared/.env") + "MORE=1\n")
    assert "public/robots.txt" in project.run("env-push", "--file", "../pushed.env").expect(1).stdout
    assert "public/robots.txt" in project.run("rollback").expect(0).stdout
    assert copies() == "edit 1;edit 2;"


def test_files_committed_under_storage_arrive_and_fit_the_live_release(live, project):
    def stored():
        return [live.read(f"{CURRENT}/storage/app/{name}") for name in ("rates.json", "settings.json")]

    def commit(text):
        for name in "rates.json", "settings.json":
            project.write(f"storage/app/{name}", text)
        project.commit()

    commit("1")
    project.run("deploy").expect(0)
    assert stored() == ["1", "1"]
    live.write(f"{CURRENT}/storage/app/settings.json", "the app's", owner="deploy")
    commit("2")
    project.write("storage/app/laptop.txt", "not committed")
    assert "storage/app/settings.json" in project.run("deploy", "--dir", ".").expect(0).stdout
    assert (stored(), live.exists(f"{CURRENT}/storage/app/laptop.txt")) == (["2", "the app's"], False)

    commit("3")
    faults.answers_500(project)
    project.run("deploy").expect(2)
    assert (stored(), live.exists(f"{CURRENT}/storage/app/laptop.txt")) == (["2", "the app's"], False)
    project.run("rollback").expect(0)
    assert stored() == ["1", "the app's"]


def test_composers_scripts_cannot_reach_the_live_cache(live, project):
    def keys():
        return live.run("redis-cli -n 1 keys 'precious'").stdout.strip()

    settings = json.loads(project.read("composer.json"))
    commands = "cache:clear", "optimize:clear", "config:cache", "cache:clear redis"
    settings["scripts"]["post-install-cmd"] = [f"@php artisan {command}" for command in commands]
    project.write("composer.json", json.dumps(settings))
    project.replace("config/cache.php", "env('CACHE_STORE', env('CACHE_DRIVER', 'file'))", "env('OURS', 'redis')")
    faults.on_boot(project, "app('cache')->store('redis')->getStore()->setConnection('cache');")
    live.run("redis-cli -n 1 set precious 1")
    said = project.run("deploy").expect(0).stdout
    assert keys() == "precious"
    assert "Hooks" in said
    cached = f"require '{CURRENT}/vendor/autoload.php'; $c = (require '{CURRENT}/bootstrap/cache/config.php')['cache'];"
    shown = live.run("php", stdin=f"<?php {cached} echo $c['default'], $c['stores']['redis']['driver'];")
    assert shown.stdout == "redisredis"
    assert live.read(f"{CURRENT}/bootstrap/app.php") == project.read("bootstrap/app.php")

    settings["scripts"]["pre-install-cmd"] = "true"  # Composer then runs them all as a part of its install.
    project.write("composer.json", json.dumps(settings))
    project.commit()
    hooks = [{"after": "build", "run": 'test "$(redis-cli -n 1 get precious)" = 1; php artisan cache:clear'}]
    project.configure({"hooks": hooks})
    assert "hooks[0] empties the live one" in project.run("deploy").expect(0).stdout
    assert keys() == ""


def test_a_live_release_outside_releases_is_taken_over(by_hand, project):
    by_hand.run(
        f"""cd {SITE}; mv releases/first blue; rmdir releases; ln -sfn blue/public current
        rm blue/bootstrap/cache/*.php; php blue/artisan config:cache; echo -n kept >blue/storage/app/upload""",
        user="deploy",
    )
    assert "no artisan" in project.run("deploy").expect(1).stdout
    by_hand.run(f"ln -sfn blue {CURRENT}", user="deploy")
    with Traffic(by_hand, jobs=0, paths=["/notes"]) as traffic:
        ours = project.run("deploy", "--json").expect(0).json["release"]
        assert (by_hand.get("/").release, by_hand.read(f"{CURRENT}/storage/app/upload")) == (ours, "kept")
        project.run("rollback").expect(0)
    assert (by_hand.get("/").release, traffic.problems) == ("blue", {})
