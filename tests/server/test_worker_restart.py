"""The restart arrives, and no job is disturbed by it."""

import pytest

from lab import CURRENT, SITE, WORKER, faults, wait_until
from lab.setups import SETUPS, open_to
from tests.server.checks import UNTIL_STARTED, assert_all_on, states


def without_signals(server):
    """Workers of another account, with no sudo: only the stamp can move them."""
    SETUPS["another-user-without-sudo"].start(server)
    server.wait_for_workers(2)


def test_a_changed_cache_prefix_or_store_still_reaches_the_old_workers(live, project):
    project.run("deploy").expect(3)  # A link older than the workers lets us infer which release they have.
    without_signals(live)
    for change in ({"CACHE_PREFIX": "renamed"}, {"CACHE_STORE": "file"}):
        live.set_env(**change)
        release = project.run("deploy", "--json").expect(0).json["release"]
        assert [worker.release for worker in live.workers()] == [release] * 2


def test_a_stamp_in_the_same_second_as_the_last_still_restarts(live, project):
    """With the clock held still, a plain queue:restart would write the stamp that the workers already have."""
    faults.on_boot(project, r"\Illuminate\Support\Carbon::setTestNow('2040-01-01 00:00:00');")
    project.run("deploy").expect(3)
    live.artisan("queue:restart")
    without_signals(live)
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert [worker.release for worker in live.workers()] == [release] * 2


@pytest.mark.parametrize(
    ("user", "sudo", "cache"),
    [("deploy", False, "redis"), ("deploy", False, "array"), ("www-data", False, "redis"), ("www-data", True, "redis")],
)
def test_a_worker_that_boots_during_the_switch_is_restarted_after_its_job(live, project, user, sudo, cache):
    """It has loaded the old code, reads the stamp only after the new one is written, and takes a job at once."""
    hold = f"while ({faults.MANAGED_WORKER} && is_link('/tmp/hold') && ! file_exists('/tmp/go')) usleep(20000);"
    faults.on_boot(project, hold)
    live.set_env(CACHE_STORE=cache)
    before = project.run("deploy", "--json").expect(3).json["release"]
    open_to(live, "www-data")
    if sudo:
        live.allow_sudo()
    live.run("ln -s x /tmp/hold")
    live.systemd(count=1, user=user)
    wait_until(lambda: [worker for worker in live.workers() if worker.release])
    live.dispatch(2, id="long")
    project.configure({"hooks": [{"after": "restart", "run": f"touch /tmp/go; {UNTIL_STARTED}"}]})
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert [worker.release for worker in live.workers()] == [release]
    assert [(run.release, run.complete) for run in live.jobs()] == [(before, True)]


@pytest.mark.parametrize("user", ["deploy", "www-data"])
def test_an_old_worker_that_never_finishes_booting_is_replaced(live, project, user):
    provider = f"{CURRENT}/app/Providers/AppServiceProvider.php"
    hang = f"while ({faults.MANAGED_WORKER}) sleep(1);"
    live.write(provider, live.read(provider).replace("// on boot", hang), owner="deploy")
    open_to(live, "www-data")
    live.allow_sudo()
    live.systemd(count=1, user=user)
    wait_until(lambda: [worker for worker in live.workers() if worker.release])
    release = project.run("deploy", "--json", "--discard-edits").expect(0).json["release"]
    assert [worker.release for worker in live.workers()] == [release]


@pytest.mark.parametrize("name", ["supervisor", "array-cache", "horizon"])
def test_a_job_that_sleeps_across_a_deploy_sleeps_in_full_once_on_the_old_release(name, server, project, go_live):
    setup = SETUPS[name]
    server.set_env(**setup.env)
    if setup.horizon is not None:
        project.use_horizon()
    before = go_live().current()
    setup.start(server)
    server.wait_for_workers(2)
    dispatch = "curl -sf -H 'Host: app.test' 'localhost/dispatch?id=long&seconds=10&mode=sleep'"
    project.configure({"hooks": [{"before": "switch", "run": f"{dispatch}; {UNTIL_STARTED}"}]})

    result = project.run("deploy").expect(0)
    [run] = server.jobs("long")
    assert (run.release, run.actual >= 10) == (before, True)
    assert "finishing App\\Jobs\\RecordedJob" in result.stdout
    assert [worker.release for worker in server.workers()] == [server.current()] * 2


def test_a_job_past_the_drain_timeout_is_unproven_and_keeps_its_release(live, project):
    live.systemd(command=f"{WORKER} --timeout=0")
    live.wait_for_workers(2)
    first, job = live.current(), live.dispatch(600)
    pid = live.wait_for_job(job, finished=False).pid
    project.configure({"keep": 2, "workers": {"drain_timeout": 3}})
    for _ in range(2):
        result = project.run("deploy", "--json").expect(3)
        assert sorted(states(result)) == ["draining", "ready"]
    assert live.current() == result.json["release"]
    assert {(worker.pid == pid, worker.release) for worker in live.workers()} == {
        (True, first),
        (False, live.current()),
    }
    assert first in live.releases() and len(live.releases()) == 3
    assert live.jobs(job)[0].end is None
    assert sorted(states(project.run("verify", "--json").expect(3))) == ["draining", "ready"]


def test_idle_workers_are_woken_from_a_long_sleep(live, project):
    live.systemd(command=WORKER.replace("--sleep=1", "--sleep=600"))
    live.wait_for_workers(2)
    before = live.current()
    deploy = project.start("deploy")
    deploy.wait_for("restart")
    assert live.current() != before
    live.wait_for_workers(2, live.current())


def test_frequent_deploys_do_not_trip_the_start_limit(live, project):
    units = live.systemd(count=1, StartLimitBurst=2, StartLimitIntervalSec=3600)
    live.wait_for_workers(1)
    project.run("deploy").expect(0)
    before = live.current()
    assert "StartLimitBurst" in project.run("deploy").expect(1).stdout
    assert_all_on(live, before, 1)

    live.allow_sudo("/usr/bin/systemctl")
    for _ in range(2):
        project.run("deploy").expect(0)
    assert [worker.release for worker in live.workers()] == [live.current()]
    assert "repeated too quickly" not in live.run(f"journalctl -u {units[0]}").stdout


def pinned(server):
    return WORKER.replace(CURRENT, f"{SITE}/releases/{server.current()}")


def unreadable(server):
    open_to(server, "www-data")
    server.spawn("sh -c 'while :; do php artisan queue:work; done'", user="www-data")


REFUSED = {
    "autorestart=true": lambda server: server.supervisor(count=1, autorestart="unexpected"),
    "Restart=always": lambda server: server.systemd(count=1, Restart="on-failure"),
    "has no process manager": lambda server: server.spawn(),
    "is pinned to releases/": lambda server: server.supervisor(count=1, command=pinned(server)),
    "NOPASSWD": unreadable,
}


@pytest.mark.parametrize("fix", REFUSED)
def test_what_is_bound_to_end_badly_is_refused_before_the_switch(live, project, fix):
    REFUSED[fix](live)
    before, workers = live.current(), live.wait_for_workers(1)
    assert fix in project.run("deploy").expect(1).stdout
    assert (live.current(), live.releases(), live.workers()) == (before, [before], workers)
    # Such a worker still runs the live release, and `verify` says so wherever it can see that.
    assert states(project.run("verify", "--json").expect(3 if fix == "NOPASSWD" else 0)) in (["ready"], ["unknown"])


def test_a_file_cache_that_we_cannot_write_is_refused_when_we_cannot_signal_either(server, project, go_live):
    server.set_env(CACHE_STORE="file")
    before = go_live().current()
    without_signals(server)
    server.run(f"cd {SITE}/shared/storage/framework/cache/data; setfacl -Rb .; chown -R www-data .; chmod -R go-w .")
    assert "closed to us" in " ".join(project.run("deploy").expect(1).stdout.split())
    assert_all_on(server, before, 2)
