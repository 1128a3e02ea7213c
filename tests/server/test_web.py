"""The web tier really switches, and the health check sees which release answers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import CURRENT, SITE, Traffic, faults, wait_until

NGINX = "/etc/nginx/sites-available/default"


@pytest.fixture
def site(live, project):
    project.configure({"workers": {"mode": "none"}})
    return live


def releases_answering(server):
    """Side by side, so that every PHP process answers."""
    with ThreadPoolExecutor(8) as pool:
        return {page.release for page in pool.map(server.get, ["/slow?seconds=0.05"] * 16)}


def php_processes(server):
    return server.run("pgrep php-fpm").stdout


def edit_nginx(server, script):
    server.run(f"sed -i '{script}' {NGINX}; systemctl restart nginx")


@pytest.mark.parametrize("setup", ["use_document_root", "use_apache"])
def test_opcache_follows_the_switch_with_no_reload(site, project, setup):
    getattr(site, setup)()
    before, processes = site.current(), php_processes(site)
    assert releases_answering(site) == {before}
    project.change()
    with Traffic(site, jobs=0) as traffic, Traffic(site, jobs=0, paths=["/slow?seconds=1"]) as slow_traffic:
        project.run("deploy").expect(0)
        assert releases_answering(site) == {site.current()} != {before}
        project.run("rollback").expect(0)
        assert releases_answering(site) == {before}
    assert (traffic.problems, slow_traffic.problems) == ({}, {})
    assert php_processes(site) == processes

    # The control: a switch without the cure leaves the old code serving, and `verify` sees it.
    site.run(f"ln -sfn releases/{site.releases()[-1]} {CURRENT}", user="deploy")
    assert releases_answering(site) == {before}
    assert f"still answered by release {before}" in project.run("verify").expect(1).stdout


def test_a_long_request_that_cannot_be_told_of_the_switch_rolls_nothing_back(site, project):
    site.use_document_root()
    project.configure({"health": {"timeout": 1}})
    project.change()
    before = site.current()
    site.run("systemd-run -q curl -s -H 'Host: app.test' 'localhost/slow?seconds=55'")
    wait_until(
        lambda: "nanosleep" in site.run("for pid in $(pgrep -f '[p]ool www'); do cat /proc/$pid/wchan; done").stdout
    )
    assert "1 PHP processes could not be reached" in project.run("deploy").expect(3).stdout
    assert site.get("/").release == site.current() != before


def test_another_tools_release_is_left_and_returned_to_with_nothing_left_behind(by_hand, project):
    project.configure({"workers": {"mode": "none"}})
    by_hand.use_document_root()
    assert releases_answering(by_hand) == {"first"}
    with Traffic(by_hand, jobs=0) as traffic:
        project.run("deploy").expect(0)
        assert releases_answering(by_hand) == {by_hand.current()} != {"first"}
        assert project.run("rollback", "--json").expect(0).json["hosts"][0]["health"]["release"] == "first"
        assert releases_answering(by_hand) == {"first"}
    assert traffic.problems == {}
    assert by_hand.run(f"find {SITE}/releases/*/public -name '*.php' ! -name index.php").stdout == ""


def test_a_web_tier_that_cannot_follow_fails_the_deploy_and_names_the_cause(site, project):
    before = site.current()
    assert "X-Deployer-Beacon" not in site.get("/").headers
    edit_nginx(site, f"s#/current/#/releases/{before}/#")
    assert f"still answered by release {before}" in project.run("deploy").expect(2).stdout

    edit_nginx(site, f"s#/releases/{before}/#/current/#; s/realpath_root/document_root/")
    site.run("echo 'php_admin_value[disable_functions] = opcache_invalidate' >>$(echo /etc/php/*/fpm/pool.d/www.conf)")
    site.run("systemctl restart php-fpm")
    assert releases_answering(site) == {before}
    assert "use $realpath_root" in project.run("deploy").expect(2).stdout
    assert site.get("/").release == site.current() == before


def test_the_health_check_finds_its_virtual_host_behind_https_and_redirects(site, project):
    site.run("openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout /etc/nginx/key -out /etc/nginx/cert")
    site.write(
        "/etc/nginx/conf.d/others.conf",
        "server { listen 80 default_server; return 200 up; }\n"
        "server { listen 80; server_name app.test; return 301 https://www.app.test$request_uri; }\n",
    )
    tls = "listen 443 ssl; ssl_certificate /etc/nginx/cert; ssl_certificate_key /etc/nginx/key;"
    edit_nginx(site, f"s#listen .*#{tls}#; s/app.test/www.app.test/")
    project.replace("routes/web.php", "Route::get('/up', [SiteController::class, 'up']);", "")
    project.commit()
    report = project.run("deploy", "--json").expect(0).json
    assert report["hosts"][0]["health"] == {
        "url": "https://www.app.test/",
        "status": 200,
        "release": report["release"],
        "evidence": "the release named itself",
    }

    for health, code, words in [
        ({"url": "/nowhere", "status": 404}, 0, "answered 404"),
        ({"url": "/", "status": 204}, 1, "answered 200, not 204"),
        ({"text": "version=v1"}, 0, "answered 200"),
        ({"text": "version=v9"}, 1, "without the text 'version=v9'"),
        ({"url": "http://127.0.0.1/up"}, 1, "answered 200, but not from release"),
    ]:
        project.configure({"health": None})
        project.configure({"health": health})
        assert words in project.run("verify").expect(code).stdout


def test_the_health_check_gets_past_a_password_and_tls_that_ends_at_the_load_balancer(site, project):
    site.write("/etc/nginx/users", "shop:{PLAIN}p@ss-word\n")
    guards = "auth_basic Shop; auth_basic_user_file users; if ($http_x_forwarded_proto != https) { return 400; }"
    edit_nginx(site, f"s#index index.php;#& {guards}#")
    project.configure({"health": {"url": "https://shop:p%40ss-word@app.test/up"}})
    said = project.run("verify", "--verbose").expect(0).output
    assert "https://app.test/up answered 200; the release named itself" in said
    assert "ss-word" not in said

    site.run("openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout /etc/nginx/key -out /etc/nginx/cert")
    for refusal in "ssl_reject_handshake on;", "ssl_certificate cert; ssl_certificate_key key; return 444;":
        site.write("/etc/nginx/conf.d/catch-all.conf", f"server {{ listen 443 ssl default_server; {refusal} }}")
        site.run("systemctl restart nginx")
        assert "the release named itself" in project.run("verify").expect(0).output


def test_a_health_url_that_cannot_pass_is_refused_before_the_migrations_and_a_broken_site_is_not(site, project):
    before, migrations = site.current(), site.artisan("migrate:status")
    faults.add_column(project)
    site.run(f"cp {NGINX} /root/site")
    for rule, words in ("return 444;", "hangs up"), ("deny all;", "answered 403 by the web server"):
        edit_nginx(site, f"s#index index.php;#& {rule}#")
        assert words in project.run("deploy").expect(1).stdout
        assert (site.releases(), site.artisan("migrate:status")) == ([before], migrations)
        site.run(f"cp /root/site {NGINX}")

    site.run(f"echo '<?php broken(' >{CURRENT}/public/index.php; systemctl restart nginx php-fpm")
    assert site.get("/up").status == 500
    project.run("deploy", "--discard-edits").expect(0)


def test_a_release_that_does_not_show_itself_is_never_called_proven(site, project):
    """As with Laravel's own nginx settings, only index.php reaches PHP."""
    edit_nginx(site, r"s#location ~ .*{#location = /index.php {#")
    project.configure({"build": {"caches": []}})
    assert "does not show from which release" in project.run("deploy").expect(3).stdout
    project.run("verify").expect(3)


def test_views_and_recent_assets_of_other_releases_stay_usable(site, project):
    def publish(name):
        project.git("rm", "-r", "--quiet", "--ignore-unmatch", "public/build")
        project.write(f"public/build/assets/app-{name}.js", name)
        project.write("public/build/manifest.json", name)
        project.commit()
        project.run("deploy").expect(0)

    def reachable():
        return "".join(name for name in "abcde" if site.get(f"/build/assets/app-{name}.js").text == name)

    shared_view = f"{SITE}/shared/storage/framework/views/of-an-older-release.php"
    site.write(shared_view, "", owner="deploy")
    with Traffic(site, jobs=0, paths=["/"]) as traffic:
        for name in "abcde":
            publish(name)
    assert traffic.problems == {}
    assert site.exists(shared_view)
    assert reachable() == "bcde"
    project.run("rollback").expect(0)
    assert (reachable(), site.get("/build/manifest.json").text) == ("abcde", "d")
    project.configure({"keep": 2})
    assert "never pruned" not in project.run("deploy").expect(0).output


def test_a_health_url_that_redirected_in_a_circle_before_rolls_nothing_back(project, go_live):
    # As a redirect to https does behind a load balancer, when only the balancer's address is trusted.
    faults.on_boot(
        project, "if (PHP_SAPI === 'fpm-fcgi' && is_file('/var/lib/lab/circle')) exit(header('Location: /up'));"
    )
    project.configure({"workers": {"mode": "none"}})
    live = go_live()
    live.run("touch /var/lib/lab/circle")
    before = live.current()
    assert "It did so before the switch too" in project.run("deploy").expect(3).stdout
    assert live.current() != before
