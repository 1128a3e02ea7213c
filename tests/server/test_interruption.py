"""A seeded sample of `./dev interruptions`, and the interruptions that its matrix does not have."""

import os
import signal

import pytest

from lab import SITE, DelayProxy, Traffic, faults, interruptions, wait_until
from lab.interruptions import HOLD_IN_HOOK, HOLD_IN_MIGRATION, let_go, wait_for_lock, wait_until_held
from tests.server.checks import assert_all_on


@pytest.mark.parametrize("case", interruptions.sample(seed=1), ids=str)
def test_an_interrupted_deploy_ends_with_one_release(live, project, case):
    live.supervisor(count=interruptions.WORKERS)
    live.wait_for_workers(interruptions.WORKERS)
    assert interruptions.run_case(live, project, case).requests > 0


def test_a_server_rolls_back_alone_after_the_client_has_left(live, project):
    live.supervisor()
    live.wait_for_workers(2)
    before = live.current()
    faults.answers_500(project)
    project.configure({"hooks": [{"before": "health", "run": HOLD_IN_HOOK}]})
    client = project.start("deploy")
    wait_until_held(live)
    client.signal(signal.SIGINT)
    client.wait_for("Interrupted")
    client.signal(signal.SIGINT)
    assert "We left before web1 was done" in client.wait().expect(4).stdout
    assert live.current() != before

    let_go(live)
    wait_for_lock(live)
    assert_all_on(live, before, 2)
    assert "failed, rolled back" in project.run("releases").expect(0).stdout


def test_a_client_killed_in_the_middle_of_the_upload_leaves_nothing(live, project):
    before = live.releases()
    (project.path / "public/film.bin").write_bytes(os.urandom(12 << 20))
    project.commit()
    with DelayProxy(live.address, 400) as proxy, Traffic(live, jobs=0) as traffic:
        project.connect_through("web1", proxy.address, proxy.port)
        client = project.start("deploy")
        wait_until(lambda: proxy.sent > 1 << 20, what="the upload")
        client.kill()
        assert proxy.sent < 12 << 20
        wait_for_lock(live)
    assert (live.releases(), traffic.problems) == (before, {})
    assert not live.exists(f"{SITE}/.deployer/journal.json")


def test_a_migration_outlives_its_agent_and_the_timeout(live, project):
    """It keeps its release and the lock until it ends."""
    before = live.current()
    project.configure({"workers": {"mode": "none"}, "migrate": {"timeout": 1}})
    project.migration("slow", HOLD_IN_MIGRATION + "Schema::create('slow', fn (Blueprint $table) => $table->id());")
    assert "They were left running" in project.run("deploy").expect(4).stdout
    wait_until_held(live)
    assert (live.current(), len(live.releases())) == (before, 2)
    assert "(now at migrate)" in project.run("deploy").expect(1).stdout

    let_go(live)
    result = project.run("deploy", "--lock-wait", "60", "--json").expect(0)
    assert result.json["hosts"][0]["migrations"] == []
    assert "cut off at the migrate step" in result.stderr
    assert live.releases() == [before, live.current()]
