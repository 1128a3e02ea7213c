"""Three hosts that share one database and one cache: two web hosts, and one that only runs workers."""

import signal
from collections import Counter

import pytest

from lab import CURRENT, Traffic, faults
from lab.interruptions import HOLD_IN_HOOK, let_go, wait_for_lock, wait_until_held
from tests.server.checks import assert_all_on

STARTS = "/var/lib/lab/starts"
RECORD_MIGRATION = "DB::table('notes')->insert(['body' => 'migrated on '.gethostname()]);"


@pytest.fixture
def fleet(servers, project):
    fleet = servers(3)
    database = fleet[0].start_mariadb()
    for server in fleet:
        server.set_env(**database, REDIS_HOST=fleet[0].address)
    project.configure({"hosts": ["web1", "web2", {"ssh": "web3", "roles": ["worker"]}], "migrate": {"grace": 0}})
    faults.on_boot(project, f"if ({faults.MANAGED_WORKER}) file_put_contents('{STARTS}', 'x', FILE_APPEND);")
    project.run("deploy").expect(0)
    for server in fleet:
        server.systemd(count=1, StartLimitIntervalSec=0)
    for server in fleet:
        server.wait_for_workers(1)
    return fleet


def only_on(host, run):
    return f'[ "$DEPLOY_HOST $DEPLOY_ACTION" != "{host} deploy" ] || {{ {run}; }}'


def starts(fleet):
    return Counter({server.name: len(server.read(STARTS)) for server in fleet})


def migrated(fleet):
    return fleet[0].run("mariadb -N app -e \"select body from notes where body like 'migrated%'\"").stdout.splitlines()


def assert_fleet_on(fleet, release):
    for server in fleet:
        assert {worker.release for worker in server.workers()} <= {release}
        assert_all_on(server, release, 1)


def traffic_on(fleet):
    return Traffic(*fleet[:2], worker_hosts=fleet[2:], requests=8, jobs=2)


def test_three_hosts_deploy_together_and_a_fault_on_any_one_leaves_all_on_the_old_release(fleet, project):
    before = starts(fleet)
    project.migration("early", RECORD_MIGRATION)
    project.migration("late", f"/* deployer: after switch */ {RECORD_MIGRATION}")
    with traffic_on(fleet) as traffic:
        report = project.run("deploy", "--json").expect(0).json
        old = report["release"]
        assert_fleet_on(fleet, old)
        assert [bool(host["health"]) for host in report["hosts"]] == [True, True, False]
        assert migrated(fleet) == ["migrated on web1"] * 2
        assert starts(fleet) - before == {"web1": 1, "web2": 1, "web3": 1}

        for host, moment, code in [
            ("web1", {"before": "switch"}, 1),
            ("web2", {"after": "health"}, 2),
            ("web3", {"after": "verify"}, 2),
        ]:
            project.configure({"hooks": [{**moment, "run": only_on(host, "false")}]})
            assert f"error {host}: The hook" in project.run("deploy").expect(code).stdout
            assert_fleet_on(fleet, old)

        # The others are waiting for its word when it goes out of reach.
        project.configure({"hooks": [{"before": "switch", "run": only_on("web2", HOLD_IN_HOOK)}]})
        client = project.start("deploy")
        wait_until_held(fleet[1])
        fleet[1].cut_network(reset=True)
        assert "we did not see what is live on web2" in client.wait().expect(4).stdout
        wait_for_lock(fleet[1])
        assert_fleet_on(fleet, old)
    assert traffic.problems == {}


def test_a_rolling_deploy_goes_host_by_host_and_back_at_the_first_trouble(fleet, project):
    old, before = fleet[0].current(), starts(fleet)
    last_switched = fleet[2].run(f"stat -c %z {CURRENT}").stdout
    project.configure({"hooks": [{"before": "switch", "run": only_on("web2", HOLD_IN_HOOK)}]})
    with traffic_on(fleet) as traffic:
        client = project.start("deploy", "--batch", "1")
        wait_until_held(fleet[1])
        assert [server.current() == old for server in fleet] == [False, True, True]
        assert starts(fleet) - before == {"web1": 1}
        # Without the client, the other two will never switch.
        client.signal(signal.SIGKILL)
        for server in fleet:
            wait_for_lock(server)
        assert_fleet_on(fleet, old)

        project.configure({"hooks": [{"before": "health", "run": only_on("web2", "false")}]})
        project.run("deploy", "--batch", "1").expect(2)
        assert_fleet_on(fleet, old)
        assert fleet[2].run(f"stat -c %z {CURRENT}").stdout == last_switched

        before = starts(fleet)
        project.configure({"hooks": None})
        project.migration("late", f"/* deployer: after switch */ {RECORD_MIGRATION}")
        assert_fleet_on(fleet, project.run("deploy", "--batch", "2", "--json").expect(0).json["release"])
    assert traffic.problems == {}
    assert starts(fleet) - before == {"web1": 1, "web2": 1, "web3": 1}
    assert migrated(fleet) == ["migrated on web3"]
    assert "_late" in project.run("rollback", "--only", "web1").expect(1).stdout


def test_hosts_that_disagree_are_reported_and_rolled_back_to_one_release(servers, project):
    """Each has its own SQLite database here, so each migrates."""
    one, two = fleet = servers(2)
    project.configure({"workers": {"mode": "none"}, "stages": {"canary": {"hosts": ["web1"]}}})
    common = project.run("deploy", "--json").expect(0).json["release"]
    faults.add_column(project)
    project.run("deploy", "--stage", "canary").expect(0)
    assert f"web1 has {one.current()}, web2 has {common}" in project.run("verify").expect(1).stdout
    assert "on every host" in project.run("rollback", "--to", one.current()).expect(1).stdout

    project.configure({"hooks": [{"before": "health", "run": HOLD_IN_HOOK}]})
    client = project.start("deploy")
    for server in fleet:
        wait_until_held(server)
    client.kill()
    for server in fleet:
        let_go(server)
        wait_for_lock(server)
    assert one.current() == two.current() != common
    assert all("title" in server.get("/notes").text for server in fleet)

    project.configure({"hooks": None})
    project.run("rollback").expect(0)
    assert [server.get("/").release for server in fleet] == [common] * 2


def test_a_new_host_joins_a_deploy_under_maintenance(live, servers, project):
    fleet = servers(2)
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}})
    release = project.run("deploy", "--maintenance", "--json").expect(0).json["release"]
    assert [server.get("/").release for server in fleet] == [release] * 2


def test_a_rolling_deploy_gives_every_host_the_new_assets_and_judges_pages_without_a_late_backfill(fleet, project):
    project.write("public/build/assets/app-new.js", "new")
    project.commit()
    project.configure({"hooks": [{"before": "switch", "run": only_on("web2", HOLD_IN_HOOK)}]})
    client = project.start("deploy", "--batch", "1")
    wait_until_held(fleet[1])
    assert [server.get("/build/assets/app-new.js").text for server in fleet[:2]] == ["new", "new"]
    let_go(fleet[1])
    client.wait().expect(0)

    project.configure({"hooks": None})
    project.replace(faults.CONTROLLER, "return view(", "strlen(DB::select('select 1')); return view(")
    project.migration("late", f"/* deployer: after switch */ {RECORD_MIGRATION}")
    assert "TypeError" in project.run("deploy", "--batch", "1").expect(1).stdout
