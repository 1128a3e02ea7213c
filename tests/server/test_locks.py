"""One change at a time, freezes, and which release a rollback picks."""

import pytest

from lab import SITE
from lab.interruptions import HOLD_IN_HOOK, let_go, wait_for_lock, wait_until_held

CI = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_ACTOR": "ci",
    "GITHUB_SERVER_URL": "https://git.example.com",
    "GITHUB_REPOSITORY": "shop/app",
    "GITHUB_RUN_ID": "7",
}


@pytest.fixture
def site(live, project):
    project.configure({"workers": {"mode": "none"}})
    return live


def test_a_second_deploy_is_refused_or_queued_and_never_frees_the_lock(site, project):
    project.change()
    project.configure({"hooks": [{"before": "switch", "run": HOLD_IN_HOOK}]})
    first = project.start("deploy", env=CI)
    wait_until_held(site)
    project.configure({"hooks": None})
    for arguments in ["deploy"], ["rollback"], ["deploy", "--lock-wait", "0.2"]:
        said = project.run(*arguments).expect(1).stdout
        assert "locked by the deploy that ci (https://git.example.com/shop/app/actions/runs/7)" in said
        assert "(now at switch)" in said

    project.git("checkout", "--quiet", "HEAD~")
    older = project.start("deploy", "--lock-wait", "120")
    older.wait_for("Waiting for the deploy that ci")
    let_go(site)
    first.wait().expect(0)
    assert "is older than the live one" in older.wait().expect(1).stdout
    assert site.get("/").version == "v2"


def test_a_queued_deploy_follows_the_first(site, project):
    project.configure({"hooks": [{"before": "switch", "run": HOLD_IN_HOOK}]})
    first = project.start("deploy", "--json")
    wait_until_held(site)
    project.change()
    second = project.start("deploy", "--lock-wait", "120", "--json")
    second.wait_for("Waiting for")
    let_go(site)
    assert first.wait().expect(0).json["release"] < second.wait().expect(0).json["release"] == site.current()
    assert site.get("/").version == "v2"


def test_a_freeze_stops_deploys_but_not_a_rollback(site, project):
    before = site.current()
    project.run("deploy").expect(0)
    project.run("lock", "the $ale's on; `wait`").expect(0)
    assert "the $ale's on; `wait`" in project.run("deploy").expect(1).stdout
    project.run("rollback").expect(0)
    assert site.current() == before
    project.run("unlock").expect(0)
    assert not site.exists(f"{SITE}/.deployer/freeze.json")


def test_a_rollback_picks_only_a_release_that_passed_and_still_boots(site, project):
    good = site.current()
    project.configure({"hooks": [{"before": "health", "run": HOLD_IN_HOOK}]})
    killed = project.start("deploy")
    site.run(f"kill -KILL {wait_until_held(site)}")
    let_go(site)
    killed.wait().expect(4)
    wait_for_lock(site)
    unproven = site.current()
    project.configure({"hooks": None})
    left_behind = f"{SITE}/releases/{good}/public/deployer-beacon-0.php"
    site.write(left_behind, "", owner="deploy")
    newest = project.run("deploy", "--json").expect(0).json["release"]
    assert not site.exists(left_behind)
    assert "is not a good release" in project.run("rollback", "--to", unproven).expect(1).stdout

    autoloader = f"{SITE}/releases/{good}/vendor/autoload.php"
    site.run(f"mv {autoloader} /tmp/")
    assert "does not boot" in project.run("rollback").expect(1).stdout
    assert site.current() == newest
    site.run(f"mv /tmp/autoload.php {autoloader}")
    project.run("rollback").expect(0)
    assert site.get("/").release == good


def test_exit_0_needs_the_release_to_be_live_at_the_end(site, project):
    before = site.current()
    project.configure({"hooks": [{"after": "health", "run": f"ln -sfn releases/{before} {SITE}/current"}]})
    assert "Something else moved `current`" in project.run("deploy").expect(4).stdout


def test_hooks_stop_at_the_first_failed_line_or_pipe(site, project):
    before = site.releases()
    for hook in {"run": "false; echo ok"}, {"run": "false | cat", "local": True}:
        project.configure({"hooks": [{"before": "upload", **hook}]})
        assert "hook before upload (hooks[0]) failed with exit code 1" in project.run("deploy").expect(1).stdout
    assert site.releases() == before
