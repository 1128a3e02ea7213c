"""A release that can be shown to be broken never meets a visitor or a job, and one that works is never refused."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import SITE, Traffic, faults
from lab.soaking import app
from lab.soaking.app import HOME, MIDDLEWARE, PRICE, REPORT, ROUTES, append, php_class
from lab.soaking.releases import BROKEN
from tests.server.queue_tools import php

NGINX = "/etc/nginx/sites-available/default"


@pytest.fixture
def site(go_live, project):
    """The app has a dead route, a class that never loads and a lost image, from its first deploy on."""
    app.furnish(project)
    project.configure({"workers": {"mode": "none"}})
    return go_live()


def refusal(site, project, *arguments):
    """Deploy the edits, see that nothing came of them, and take them back."""
    before = site.releases(), site.current()
    project.commit()
    said = project.run(*arguments or ["deploy"]).expect(1).stdout
    assert (site.releases(), site.current()) == before
    project.revert()
    return " ".join(said.split())


def line_of(project, path, text):
    return f"{path}:{project.read(path).partition(text)[0].count(chr(10)) + 1}"


def test_broken_code_is_refused_with_every_file_and_line_before_any_migration(site, project):
    migrations = site.artisan("migrate:status")
    faults.add_column(project)
    for kind in (
        "syntax error in a job",
        "syntax error in a file of functions",
        "unclosed @if in a view",
        "missing trait",
        "route to a missing method",
        "route to a missing controller",
        "route with unknown middleware",
        "listener without its method",
        "scheduled command that does not exist",
        "missing included view",
    ):
        BROKEN[kind](project)
    project.replace("app/Jobs/Digest.php", "class Digest", "class Digest extends Gone")
    project.replace("app/Jobs/Charge.php", "ShouldQueue", r"ShouldQueue, \Countable")
    expected = [
        line_of(project, "app/Jobs/RecordedJob.php", "if ($this->mode") + ": syntax error",
        "app/helpers.php:3: syntax error",
        "resources/views/invoice.blade.php:",
        line_of(project, PRICE, "class Price") + ': Trait "App\\Billing\\Converts" not found',
        'app/Jobs/Digest.php:5: Class "App\\Jobs\\Gone" not found',
        "app/Jobs/Charge.php:5: Class App\\Jobs\\Charge contains 1 abstract method",
        line_of(project, ROUTES, "'invoice'") + ": The route GET /invoice fails",
        line_of(project, ROUTES, "'/pay'") + ": The route POST /pay fails",
        line_of(project, ROUTES, "'admins'") + ": The route GET /admin, by its middleware, fails",
        "App\\Listeners\\Thank has no method handle",
        "app/Console/Kernel.php:9: The schedule fails: there is no command app:tidy-up",
        line_of(project, HOME, "@include") + ": there is no view footer",
    ]
    said = refusal(site, project)
    assert [words for words in expected if words not in said] == [], said
    assert "Telescope" not in said and "removedLongAgo" not in said
    assert site.artisan("migrate:status") == migrations


def test_broken_pages_and_missing_assets_meet_no_visitor(site, project):
    project.configure({"health": {"pages": ["/report"]}})
    with Traffic(site, jobs=0, paths=["/", "/up", "/login"]) as traffic:
        BROKEN["middleware breaks all but /up"](project)
        assert f"{MIDDLEWARE}:5: Error: Call to a member function id() on null" in refusal(site, project)

        faults.on_boot(project, r"if (PHP_SAPI !== 'cli') throw new \RuntimeException('Every page');")
        said = refusal(site, project)
        assert "/up answered 500. The live release answers 200" in said and "RuntimeException: Every page" in said
        project.git("revert", "--no-commit", "HEAD~2")

        append(project, HOME, "{{ $greeting }}")
        place = line_of(project, HOME, "$greeting")
        append(project, "resources/views/login.blade.php", '<link rel=stylesheet href="/css/mix.css?id=1">')
        project.replace(REPORT, "return ['notes'", "abort(404); return ['notes'")
        said = refusal(site, project)
        assert f"{place}: ErrorException: Undefined variable $greeting" in said
        assert "/login links what release" in said and "/css/mix.css" in said and "lost.png" not in said
        assert "/report answers 404" in said
    assert traffic.problems == {}
    assert site.run("pgrep -f 'router[.]php'; ls /dev/shm | grep deployer-", check=False).stdout == ""


def test_an_ordinary_apps_oddities_raise_no_alarm_and_a_fix_reaches_a_broken_site(site, project):
    php_class(project, "Support/Debugbar", r"class Debugbar { use \Barryvdh\Debugbar\Collects; }")
    faults.on_boot(project, r"class_exists('Barryvdh\Debugbar\Facade') && new \App\Support\Debugbar;")
    php_class(project, "Models/Old", r"class Old extends \Collected {}")
    faults.on_boot(
        project, r"\Illuminate\Foundation\AliasLoader::getInstance()->alias('Collected', 'App\Events\Paid');"
    )
    faults.on_boot(project, r"new \App\Models\Old;")
    for name in "One", "Two":
        php_class(project, f"Support/{name}", f"class {name} {{}} function shared() {{}}")
    php_class(project, "Http/Posts", "class Posts { public function index() {} }")
    php_class(project, "Support/Wipe", "class Wipe {}\n\ntouch('/var/lib/lab/wiped');")
    project.write("resources/views/vendor/unused.blade.php", "@extends('layouts.none')")
    project.write("app/Console/stubs/Model.php", "<?php class {{ name }} {}")
    append(project, ROUTES, r"Route::resource('posts', App\Http\Posts::class);")
    append(
        project,
        ROUTES,
        "Route::get('/livewire.js', fn () => response('1', 200, ['Content-Type' => 'text/javascript']));",
    )
    append(project, ROUTES, "Route::get('/staff', fn () => abort(401));")
    append(project, HOME, '<script src="/livewire.js"></script><!-- <script src="/old.js"></script> -->')
    append(project, HOME, '<img src="/storage/avatars/1.png"> <img src="/photos/{{ rand() }}.png">')
    writes = r"@php(cache()->forever('seen', 1)) @php(dispatch(new App\Jobs\Digest))"
    append(project, HOME, f"@if (PHP_SAPI === 'cli-server') {writes} @endif")
    project.write(".ai/guidelines/style.blade.php", "```\n<?php class {name} {}\n```")
    project.replace(
        "app/Console/Kernel.php",
        "{ $schedule->",
        r"{ \Illuminate\Support\Facades\DB::table('plans')->get(); $schedule->",
    )
    project.migration("plans", "Schema::create('plans', fn ($table) => $table->id());")
    append(project, HOME, "@php(cache()->forget('illuminate:queue:restart'))")
    append(project, HOME, "@php(abort_if(cache('illuminate:queue:restart') && PHP_SAPI === 'cli-server', 500))")
    site.artisan("queue:restart")
    project.configure({"health": {"pages": ["/account", "/staff", "/flaky"]}})
    project.commit()
    said = project.run("deploy").expect(0).stdout
    assert not site.exists("/var/lib/lab/wiped")
    assert "/flaky answers 500, and is no better on the live release" in " ".join(said.split())
    assert (
        site.run(
            "redis-cli -n 0 keys '*queues*'; redis-cli -n 0 keys '*seen'; redis-cli -n 1 keys '*seen'"
        ).stdout.split()
        == []
    )

    append(project, HOME, "{{ $greeting }}")
    project.commit()
    report = project.run("deploy", "--skip-rehearsal", "--json").expect(0).json
    assert any("--skip-rehearsal" in note for note in report["hosts"][0]["notes"])
    broken = site.current()
    assert site.get("/").status == 500
    project.revert()
    project.run("deploy").expect(0)
    assert site.get("/").status == 200

    project.configure({"health": {"pages": []}})
    assert "Undefined variable $greeting" in project.run("rollback").expect(3).stdout
    assert site.current() == broken
    site.artisan("down")
    assert "were not rehearsed" in project.run("deploy").expect(0).stdout


@pytest.mark.parametrize("connection", ["redis", "database"])
def test_waiting_jobs_keep_their_classes_and_a_worker_is_tried_without_taking_one(server, go_live, project, connection):
    app.furnish(project)
    inside = r"dispatch((new \App\Jobs\RecordedJob('x', 0, 'sleep'))->chain([new \App\Jobs\Charge])->onQueue('rare'))"
    append(project, ROUTES, f"Route::get('/chain', function () {{ {inside}; }});")
    project.commit()
    server.set_env(QUEUE_CONNECTION=connection, REDIS_BLOCK_FOR=60)
    site = go_live()
    for path in ["/queue/Digest?delay=3600"] * 20 + ["/chain", "/dispatch"]:
        assert site.get(path).status == 200, site.run(f"grep -a ERROR {SITE}/shared/storage/logs/*").stdout

    BROKEN["delayed jobs of a renamed class"](project)
    (project.path / "app/Jobs/Charge.php").unlink()
    said = refusal(site, project)
    assert "20 waiting jobs need App\\Jobs\\Digest, which this release does not have" in said
    assert "1 waiting job needs App\\Jobs\\Charge" in said
    assert "We read 22 waiting jobs" in said and "subclass" in said

    BROKEN["delayed jobs of a renamed class"](project)
    php_class(project, "Jobs/Digest", "class Digest extends WeeklyDigest {}")
    project.commit()
    assert "a worker polls" in project.run("rehearse").expect(0).stdout
    assert site.jobs() == []
    assert "rehearsal" not in site.run("redis-cli keys '*'").stdout

    if connection == "redis":
        faults.on_boot(project, r"$this->app['queue']->looping(fn () => throw new \RuntimeException('No loop'));")
        said = project.run("deploy").expect(1).stdout
        assert "A worker cannot poll the queue connection redis" in said and "No loop" in said


def test_a_page_that_waits_for_its_migration_is_checked_after_it(site, project):
    project.configure({"health": {"pages": ["/notes"]}, "migrate": {"grace": 0}})
    faults.rename_column(project)
    before = site.run(f"cd {SITE}; ls -A . releases; cat .deployer/history.json").stdout
    project.run("lock", "Friday").expect(0)
    said = project.run("rehearse").expect(0).stdout
    assert "Not checked: /notes" in said and "Rehearsed in" in said
    assert site.run(f"cd {SITE}; ls -A . releases; cat .deployer/history.json").stdout == before
    assert site.get("/notes").status == 200
    project.run("unlock").expect(0)

    said = project.run("deploy").expect(0).stdout
    assert said.index("/notes not checked yet") < said.index("current ->") < said.index("/notes answered")

    faults.rename_column(project, "modern", "newer")
    assert "/notes answered" in project.run("deploy", "--maintenance").expect(0).stdout

    faults.rename_column(project, "newer", "newest")
    project.replace(faults.CONTROLLER, "'newest' =>", "'mistyped' =>")
    project.commit()
    assert "no column named mistyped" in " ".join(project.run("deploy").expect(4).stdout.split())


def test_a_page_that_a_hook_completes_is_tried_after_it(site, project):
    append(project, HOME, '<script src="/js/published.js"></script>')
    project.commit()
    project.configure({"hooks": [{"before": "switch", "run": "true"}]})
    assert "/js/published.js" in project.run("deploy").expect(1).stdout
    project.configure({"hooks": [{"before": "switch", "run": "mkdir public/js; echo 1 >public/js/published.js"}]})
    project.run("deploy").expect(0)
    assert site.get("/js/published.js").status == 200

    # The classes are otherwise loaded during the build. What is compiled ahead decides nothing.
    site.run(f"""echo '{{"version": 1, "scripts": 5}}' >{SITE}/.deployer/rehearsal.json""", "deploy")
    project.configure({"hooks": [{"after": "build", "run": "sed -i 's/extends Amount/extends Gone/' " + PRICE}]})
    assert 'Class "App\\Billing\\Gone" not found' in project.run("deploy").expect(1).stdout


def test_a_health_url_that_cannot_pass_is_found_before_the_first_migration_and_a_takeovers(server, project):
    project.configure({"workers": {"mode": "none"}})
    server.run(f"cp {NGINX} /root/site")

    def refused(script, words):
        before = server.run(f"cat {SITE}/shared/database.sqlite | md5sum; readlink {SITE}/current", check=False).stdout
        server.run(f"sed '{script}' /root/site >{NGINX}; systemctl restart nginx")
        assert words in " ".join(project.run("deploy").expect(1).stdout.split())
        after = server.run(f"cat {SITE}/shared/database.sqlite | md5sum; readlink {SITE}/current", check=False).stdout
        assert after == before and "placeholder" not in server.run(f"ls -A {SITE}").stdout

    elsewhere, denied = "s#/app/current/#/other/#", "s#index index.php;#& deny all;#"
    refused(elsewhere, "never reaches the app")
    project.configure({"health": {"url": "/healthz"}})
    refused("", "/healthz answered 404")
    project.configure({"health": None})

    project.release_by_hand(server, "first")
    faults.add_column(project)
    refused(denied, "is answered 403 by the web server")
    refused("s#try_files .*#return 200 other;#; s#location ~ .*{#location = /none {#", "never reaches the app")


def test_a_page_that_cannot_be_compared_is_left_to_the_web_tier_and_its_failure_is_no_pass(server, project):
    project.configure({"workers": {"mode": "none"}})
    append(project, HOME, "@php(throw_if(PHP_SAPI !== 'fpm-fcgi' || is_file(base_path('broken')), 'Exception'))")
    append(project, ROUTES, "Route::get('/login', fn () => 'A route with no name');")
    project.commit()
    assert "/login answered" in project.run("deploy").expect(0).stdout
    project.write("broken", "")
    project.commit()
    assert "/ answers 500" in project.run("deploy").expect(3).stdout
    assert server.get("/").status == 500


def test_a_full_php_fpm_pool_rolls_nothing_back(site, project):
    project.configure({"health": {"timeout": 0.5}})
    project.change()
    client = project.start("deploy")

    def visit(_):
        while client.running:
            site.get("/slow?seconds=1.5")

    with ThreadPoolExecutor(8) as visitors:  # Twice as many as the pool has processes.
        list(visitors.map(visit, range(8)))
    client.wait().expect(0)
    assert site.get("/").version == project.version


def test_a_rollback_that_cannot_rehearse_asks_the_web_tier(live, project):
    project.configure({"workers": {"mode": "none"}})
    good = live.current()
    append(project, HOME, "{{ $greeting }}")
    project.commit()
    broken = project.run("deploy", "--skip-rehearsal", "--json").expect(0).json["release"]
    project.revert()
    project.run("deploy").expect(0)
    # A stand-in for a PHP whose built-in server does not start.
    live.write("/usr/local/bin/serverless", '#!/bin/sh\ncase "$*" in *" -S "*) exit 1;; esac\nexec php "$@"\n', 0o755)
    project.configure({"php": "/usr/local/bin/serverless"})
    assert "http://app.test/ with 500" in project.run("rollback").expect(3).stdout
    assert live.current() == broken
    project.run("rollback").expect(0)
    assert live.get("/").release == good


def test_a_global_helper_class_and_an_image_from_a_route_are_no_faults(live, project):
    project.configure({"workers": {"mode": "none"}})
    project.write("app/Helpers/Helper.php", "<?php\nclass Helper {}\n")
    project.replace("composer.json", '"psr-4"', '"files": ["app/Helpers/Helper.php"], "psr-4"')
    project.write("app/Legacy/Pdf.php", "<?php\nclass Pdf {}\n")
    append(project, ROUTES, "Route::get('/captcha.png', fn () => response('', 200, ['Content-Type' => 'image/png']));")
    append(project, HOME, '<img src="/captcha.png">')
    project.commit()
    project.run("deploy").expect(0)


def test_a_broken_file_in_storage_does_not_excuse_itself_by_breaking_the_live_release(project, go_live):
    project.configure({"workers": {"mode": "none"}})
    project.write("storage/app/menu.json", "[]")
    append(project, HOME, "{{ count(json_decode(file_get_contents(storage_path('app/menu.json')))) }}")
    project.commit()
    live = go_live()
    project.write("storage/app/menu.json", "[,]")
    assert "/ answers 500. The live release answers 200" in refusal(live, project)
    assert live.get("/").status == 200


def test_a_push_looks_again_at_the_assets_that_waited_for_a_hook(project, go_live):
    project.configure({"workers": {"mode": "none"}})
    project.write("public/app.css", "")
    project.write("config/theme.php", "<?php return ['css' => env('THEME', 'app')];")
    append(project, HOME, """<link rel=stylesheet href="/{{ config('theme.css') }}.css">""")
    project.commit()
    live = go_live()
    project.configure({"hooks": [{"after": "switch", "run": "true"}]})
    assert "/dark.css" in project.run("env-set", "THEME=dark").expect(2).stdout
    assert "/app.css" in live.get("/").text


def test_a_page_that_only_the_web_tier_fails_is_rolled_back_unless_it_did_before(live, project):
    project.configure({"workers": {"mode": "none"}})
    before = live.current()
    # As the preload links of many chunks do, this outgrows nginx's buffer for headers.
    project.replace(faults.CONTROLLER, "return view(", "header('Link: '.str_repeat('x', 9000)); return view(")
    project.commit()
    assert "http://app.test/ with 502" in project.run("deploy").expect(2).stdout
    assert live.get("/").release == before

    project.run("deploy", "--skip-rehearsal").expect(0)
    project.run("deploy").expect(0)


def test_pages_at_an_address_that_only_the_load_balancer_has_raise_no_alarm(server, project):
    server.set_env(APP_URL="http://app.test:8443")
    project.configure({"workers": {"mode": "none"}, "health": {"url": "http://app.test/up"}})
    for task in "deploy", "deploy", "rollback":
        project.run(task).expect(0)


def test_a_cached_response_is_no_rehearsal_of_its_page(project, go_live):
    project.configure({"workers": {"mode": "none"}})
    # A stand-in for spatie/laravel-responsecache.
    cached = "if (config('responsecache.enabled', true) && cache('page')) return cache('page'); return view("
    project.replace(faults.CONTROLLER, "return view(", cached)
    project.commit()
    live = go_live()
    php(live, "cache()->forever('page', 'As it was');")
    append(project, HOME, "{{ $greeting }}")
    assert "Undefined variable $greeting" in refusal(live, project)
