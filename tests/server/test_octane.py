"""Octane follows the switch. It is the lab's stand-in for Octane on Swoole, unless LAB_APP has the real one."""

import pytest

from lab import CURRENT, SITE, Traffic, faults, octane, wait_until

UNDER_OCTANE = "getenv('LARAVEL_OCTANE')"
# nginx sends a GET again if it was cut off. These are under way when the restarts begin, and get no second chance.
POST_TO_EACH = """
for port in 8001 8002; do
    setsid curl -v -d a=b "127.0.0.1:$port/slow?seconds=2" >/tmp/post-$port 2>&1 &
    until grep -qs '> POST' /tmp/post-$port; do sleep 0.01; done
done
"""


@pytest.fixture
def site(project, go_live):
    octane.install(project)
    project.configure({"workers": {"mode": "none"}})
    return go_live()


def starter(server, port=8000):
    return server.run(f"systemctl show -p MainPID --value octane-{port}").stdout


def findings(project):
    return {finding["id"]: finding for finding in project.run("doctor", "--json").json["findings"]}


def test_a_reload_loses_no_request_and_comes_before_a_drop(site, project):
    octane.start(site)
    first, pid = site.current(), starter(site)
    assert "Requests fail" not in project.run("plan").expect(0).output
    project.change()
    with Traffic(site, jobs=0) as traffic, Traffic(site, jobs=0, paths=["/slow?seconds=1"]) as slow_traffic:
        report = project.run("deploy", "--json").expect(0).json
        assert octane.releases(site) == {site.current()} != {first}
        project.run("rollback").expect(0)
        assert octane.releases(site) == {first}
        faults.drop_column(project)
        project.run("deploy").expect(0)
    assert (traffic.problems, slow_traffic.problems, starter(site)) == ({}, {}, pid)
    assert "legacy" not in site.run(f"sqlite3 {SITE}/shared/database.sqlite '.schema notes'").stdout
    assert report["hosts"][0]["health"]["evidence"] == "the release named itself"
    assert [row["release"] for row in report["hosts"][0]["workers"]] == [report["release"]]

    # The control: a switch alone leaves its workers behind, and `verify` sees that.
    project.run("verify").expect(0)
    assert not {"octane-drops-requests", "stale-worker"} & findings(project).keys()
    site.run(f"ln -sfn releases/{first} {CURRENT}", user="deploy")
    assert "octane-8000.service (pid" in project.run("verify").expect(1).stdout

    # A reload would leave the server's own settings as they are.
    project.replace("config/octane.php", "'tables' => [", "'tables' => ['added:10' => ['n' => 'int'], ")
    project.commit()
    assert "since `octane.tables` has changed" in " ".join(project.run("deploy").expect(0).output.split())
    assert octane.releases(site) == {site.current()}
    assert starter(site) != pid

    # An answer that nginx gives by itself shows nothing of the release.
    site.run("sed -i '/listen 80/a location = /up { return 200; }' /etc/nginx/sites-available/default")
    site.run("systemctl restart nginx")
    for task in ("verify", "deploy"):
        assert "does not show from which release" in project.run(task).expect(3).stdout


def test_instances_restart_in_turn_and_a_release_that_cannot_boot_takes_only_one(site, project):
    ports = (8001, 8002)
    octane.start(site, ports, reloads=False, upstream="fail_timeout=2s")
    assert "Requests fail" not in project.run("plan").expect(0).output
    project.change()
    project.configure({"hooks": [{"after": "switch", "run": POST_TO_EACH}]})
    with Traffic(site, jobs=0) as traffic:
        project.run("deploy").expect(0)
        assert site.run("cat /tmp/post-800?").stdout.count("release=") == 2
        project.configure({"hooks": None})
        good = site.current()
        assert [octane.releases(site, port) for port in ports] == [{good}] * 2

        second = starter(site, 8002)
        faults.on_boot(project, rf"if ({UNDER_OCTANE}) throw new \RuntimeException('Not under Octane');")
        assert "did not come up" in project.run("deploy").expect(2).stdout
    assert traffic.problems == {}
    assert ([octane.releases(site, port) for port in ports], starter(site, 8002)) == ([{good}] * 2, second)


def test_a_lone_server_is_named_gets_its_fix_when_dead_and_keeps_its_binary(site, project):
    octane.start(site, reloads=False)
    first = site.current()
    site.run(f"cd {CURRENT}; echo binary >rr; chmod +x rr; touch .rr.yaml public/frankenphp-worker.php", user="deploy")
    assert f"APP_BASE_PATH={CURRENT}" in project.run("plan").expect(0).output
    assert "it is the only instance" in findings(project)["octane-drops-requests"]["message"]

    site.run("systemctl stop octane-8000")
    site.allow_sudo("/usr/bin/systemctl")
    faults.on_boot(project, f"if ({UNDER_OCTANE}) sleep(2);")
    project.configure({"keep": 2})
    project.run("deploy").expect(0)
    assert octane.releases(site) == {site.current()} != {first}

    project.revert()
    said = project.run("deploy").expect(0).output
    assert "Requests fail while" in said
    assert "never pruned" not in said
    assert site.run(f"test -x {CURRENT}/rr; cat {CURRENT}/rr {CURRENT}/.rr.yaml").stdout == "binary\n"
    wait_until(lambda: first not in site.releases())
