"""What PHP-FPM keeps between requests follows the switch: cached scripts and preloaded classes."""

import pytest

from lab import CURRENT, Traffic, opcache

NGINX = "/etc/nginx/sites-available/default"
PRELOAD = "<?php\n\nrequire __DIR__.'/vendor/autoload.php';\nclass_exists(App\\Support\\Lab::class);\n"


def set_php(server, **settings):
    lines = "".join(f"opcache.{name}={value}\n" for name, value in settings.items())
    server.run("cat >$(echo /etc/php/*/fpm)/conf.d/99-test.ini; systemctl restart php-fpm", stdin=lines)


def said(result):
    return " ".join(result.output.split())


@pytest.fixture
def site(live, project):
    project.configure({"workers": {"mode": "none"}})
    return live


def test_old_releases_never_crowd_the_live_one_out_of_opcache(site, project):
    """Beside the framework, there is room for the ballast of two releases."""
    project.write("ballast.php", f"<?php return '{'x' * 7_000_000}'.__DIR__;")
    project.replace("public/index.php", "<?php", "<?php require __DIR__.'/../ballast.php';")
    opcache.add_route(project)
    set_php(site, memory_consumption=26, interned_strings_buffer=2, file_update_protection=0)
    for _ in range(4):
        project.change()
        project.run("deploy").expect(0)
        seen = opcache.look(site)
        assert seen["uncached"] == 0
    assert seen["restarts"] > 0  # It was full.


def test_preloaded_classes_move_by_a_graceful_reload_or_the_deploy_is_refused(site, project):
    project.write("preload.php", PRELOAD)
    project.commit()
    project.run("deploy").expect(0)
    set_php(site, preload=f"{CURRENT}/preload.php", preload_user="deploy")
    before, version = site.current(), project.change()
    for task in "plan", "deploy":
        assert "NOPASSWD: /usr/bin/systemctl reload php" in said(project.run(task).expect(1))
    assert "preload-stuck" in project.run("doctor").expect(1).output

    site.allow_sudo("/usr/bin/systemctl reload php*")
    assert "Set process_control_timeout" in said(project.run("deploy").expect(1))
    assert site.current() == before

    # Port 81 names the old release, as a request does that was already waiting at the switch.
    site.run(f"sed 's#/current/#/releases/{before}/#; s/80 default_server/81/' {NGINX} >/etc/nginx/conf.d/old.conf")
    site.run("systemctl restart nginx")
    site.allow_sudo("/usr/bin/kill")
    with Traffic(site, jobs=0) as traffic, Traffic(site, jobs=0, paths=["/slow?seconds=1"]) as slow:
        project.run("deploy").expect(0)
        assert (site.get("/").version, site.get("/").release) == (version, site.current())
        assert "version=" in site.run("curl -s 127.0.0.1:81").stdout
        project.run("rollback").expect(0)
        assert site.get("/").release == before

        project.write("preload.php", f"{PRELOAD}require __DIR__.'/gone.php';\n")
        project.commit()
        assert "preload script fails" in said(project.run("deploy").expect(1))
    assert (traffic.problems, slow.problems) == ({}, {})

    project.revert()
    site.allow_sudo("/usr/bin/systemctl reload php*")
    site.run("sed -i 's/^;process_control_timeout.*/process_control_timeout = 9s/' /etc/php/*/fpm/php-fpm.conf")
    site.run("systemctl restart php-fpm")
    project.run("deploy").expect(0)
    assert site.get("/").release == site.current() != before

    # Preloading that no file of PHP's shows any more is still seen in the answer.
    project.replace("composer.json", '"config": {', '"config": {"autoloader-suffix": "B",')
    project.commit()
    site.run("rm /etc/php/*/fpm/conf.d/99-test.ini")
    assert "PHP has preloaded" in said(project.run("deploy").expect(2))
