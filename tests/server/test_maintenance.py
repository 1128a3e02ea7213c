"""Maintenance mode, through deploys and for a migration that old code could not live with."""

from lab import Traffic, faults
from lab.interruptions import HOLD_IN_HOOK, let_go, wait_for_lock, wait_until_held
from tests.server.checks import assert_all_on


def test_a_site_that_is_down_stays_down_and_is_still_checked(live, project):
    live.supervisor()
    live.wait_for_workers(2)
    bypass = project.run("down", "--secret", "--retry", "30", "--json").expect(0).json["bypass"]
    page = live.get("/")
    assert page.status == 503
    assert ("retry-after", "30") in {(name.lower(), value) for name, value in page.headers.items()}
    again = project.run("down", "--secret", "--json")
    assert again.code == 0 or "down already" in again.stderr
    assert live.get(f"/{again.json.get('bypass', bypass)}").status == 302

    project.replace(faults.CONTROLLER, "return 'up';", "abort(500);")
    project.commit()
    assert "answered 500" in project.run("deploy").expect(1).stdout
    assert "answered 500" in project.run("deploy", "--skip-rehearsal").expect(2).stdout
    project.revert()
    release = project.run("deploy", "--maintenance", "--json").expect(0).json["release"]
    assert live.get("/").status == 503
    project.run("up").expect(0)
    assert_all_on(live, release, 2)


def test_a_rename_under_maintenance_waits_for_jobs_and_shows_no_error_page(live, project):
    live.supervisor()
    live.wait_for_workers(2)
    job = live.dispatch(mode="hold")
    live.wait_for_job(job, finished=False)
    before = live.current()
    faults.rename_column(project)
    project.configure({"workers": {"drain_timeout": 1}, "migrate": {"grace": 0.5}})
    assert "A worker is still" in project.run("deploy", "--maintenance").expect(1).stdout
    assert (live.current(), live.get("/notes").status) == (before, 200)

    live.let_go()
    project.configure({"workers": None, "migrate": None})
    with Traffic(live, jobs=0, paths=["/notes"]) as traffic:
        result = project.run("deploy", "--maintenance", "--json").expect(0)
    assert set(traffic.failed_requests) == {"web1 /notes: 503"}
    assert "modern" in live.get("/notes").text
    assert_all_on(live, result.json["release"], 2)


def test_the_site_comes_up_only_with_code_that_fits_its_schema(live, project):
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}})
    faults.rename_column(project)
    project.configure({"hooks": [{"before": "health", "run": HOLD_IN_HOOK}]})
    killed = project.start("deploy", "--maintenance")
    live.run(f"kill -KILL {wait_until_held(live)}")
    let_go(live)
    killed.wait().expect(4)
    wait_for_lock(live)

    project.configure({"hooks": [{"before": "upload", "run": "false"}]})
    assert "stays in maintenance mode" in project.run("deploy").expect(1).stdout
    assert live.get("/").status == 503
    # The last good release is from before the rename.
    project.configure({"hooks": [{"before": "health", "run": "false"}]})
    said = project.run("deploy").expect(4).stdout
    assert "rename_legacy dropped or renamed" in said
    assert "`invoke up`" in said
    assert live.get("/notes").status == 503


def test_a_change_that_one_host_missed_names_those_that_made_it(live, servers, project):
    servers(2)[1].run("systemctl stop ssh.socket ssh || true")
    said = project.run("down").expect(1).output
    assert (live.get("/").status, "It was done on web1." in said) == (503, True)
    assert "It was done" not in project.run("releases").expect(1).output
    [host] = project.run("run", "echo once; exit 3", "--all", "--json").expect(1).json["hosts"]
    assert (host["host"], host["code"], host["stdout"]) == ("web1", 3, "once\n")
