"""Horizon. These run on the lab's stand-in, or on real Horizon when LAB_APP names an app that has it."""

import signal

import pytest

from lab import HORIZON, Traffic, faults, wait_until
from lab.setups import open_to
from tests.server.checks import assert_all_on, states


@pytest.fixture
def horizon(server, project, go_live):
    def horizon(config=None, workers=2, **supervisor):
        project.use_horizon(config, **supervisor)
        go_live()
        server.supervisor("horizon", count=1, command=HORIZON)
        server.wait_for_workers(workers)
        return server

    return horizon


def pids(server, command):
    return [process.pid for process in server.processes() if process.command == command]


def releases(server):
    return {process.release for process in server.processes()} - {None}


def test_autoscaling_may_change_the_count(horizon, project):
    site = horizon(balance="auto", maxProcesses=3, minProcesses=1, balanceCooldown=1, workers=1)
    with Traffic(site, requests=2, jobs=2, mode="busy", job_seconds=0.02) as traffic:
        report = project.run("deploy", "--json").expect(0).json
        assert releases(site) == {report["release"]}
    assert traffic.problems == {}
    kinds = {row["kind"] for row in report["hosts"][0]["workers"]}
    assert kinds == {"horizon", "horizon:supervisor", "horizon:work"}
    project.run("verify").expect(0)


def test_fast_termination_starts_the_new_master_beside_a_running_job(horizon, project):
    site = horizon({"fast_termination": True})
    before = site.current()
    site.run("mkfifo -m 666 /tmp/gate")
    # A job that waits for input, not in a sleep: SIGTERM does not disturb it.
    job = f"{site.path}/current/app/Jobs/RecordedJob.php"
    gate = """Lab::record(['event' => 'gate']); exec('cat /tmp/gate'); return; $record ="""
    site.write(job, site.read(job).replace("$record =", gate), owner="deploy")
    site.dispatch()
    wait_until(lambda: "gate" in site.read("/var/lib/lab/jobs.jsonl"))
    deploy = project.start("deploy", "--json", "--discard-edits")
    wait_until(lambda: sorted(worker.release == before for worker in site.workers()) == [False, False, True])
    assert deploy.running
    site.run("echo >/tmp/gate", user="deploy")
    release = deploy.wait().expect(0).json["release"]
    assert releases(site) == {release}


def test_a_paused_horizon_stays_paused_and_is_not_called_proven(horizon, project):
    site = horizon()
    site.artisan("horizon:pause")
    wait_until(lambda: "paused" in project.run("verify").stdout)
    job = site.dispatch()
    assert "Horizon is paused" in project.run("deploy").expect(3).stdout
    assert releases(site) == {site.current()}
    assert site.jobs(job) == []
    site.artisan("horizon:continue")
    assert site.wait_for_job(job).release == site.current()


def test_a_paused_supervisor_stays_paused_while_the_other_works(horizon, project):
    mail = {"connection": "redis", "queue": ["mail"], "balance": "simple", "maxProcesses": 1, "sleep": 1}
    site = horizon({"defaults": {"mail": mail}, "environments": {"production": {"mail": {}}}}, workers=3)
    (paused,) = [one.pid for one in site.processes() if one.command == "horizon:supervisor" and ":mail " in one.args]
    site.run(f"kill -USR2 {paused}")  # What horizon:pause-supervisor sends.
    wait_until(lambda: "has paused" in project.run("doctor").stdout)
    project.run("verify").expect(0)
    held = site.dispatch(queue="mail")
    assert "it is paused" in project.run("deploy").expect(3).stdout
    assert site.wait_for_job(site.dispatch()).release == site.current()
    assert releases(site) == {site.current()} and len(site.workers()) == 2
    assert site.jobs(held) == []
    project.run("resume").expect(0)
    assert site.wait_for_job(held).release == site.current()


def test_orphans_are_found_and_made_to_leave(horizon, project):
    site = horizon()
    site.run(f"kill -9 {' '.join(map(str, pids(site, 'horizon:supervisor') + pids(site, 'horizon')))}")
    wait_until(lambda: len(site.workers()) > 2)
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert releases(site) == {release}
    assert_all_on(site, release, 2)


def no_supervisors(project):
    project.use_horizon({"environments": {"production": None, "local": {"supervisor-1": {}}}})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(no_supervisors, "no supervisors"), (faults.workers_crash, "Worker crashed on purpose")],
    ids=["no supervisors", "crashing workers"],
)
def test_a_master_that_is_up_is_not_enough(horizon, project, fault, cause):
    site = horizon()
    before = site.current()
    fault(project)
    result = project.run("deploy").expect(2)
    assert releases(site) == {before}
    assert_all_on(site, before, 2)
    assert cause in result.stdout


def test_records_that_cannot_be_read_leave_a_good_release_live_and_unproven(horizon, project):
    site = horizon()
    site.run("redis-cli acl setuser default -zrange")
    result = project.run("deploy", "--json").expect(3)
    assert "Horizon's records cannot be read" in result.stderr
    assert_all_on(site, result.json["release"], 2)
    assert "Horizon's records cannot be read" in project.run("status").expect(1).output


def test_a_changed_prefix_still_ends_the_old_master(horizon, project):
    site = horizon()
    site.set_env(HORIZON_PREFIX="renamed:", CACHE_PREFIX="renamed")
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert releases(site) == {release}
    assert "renamed:masters" in site.run("redis-cli keys '*masters'").stdout


def test_web1_does_not_signal_the_pid_of_web10s_master(horizon, project):
    site = horizon()
    site.spawn("sleep 600")
    bystander = int(site.run("pgrep -f '^sleep 600'").stdout)
    site.run(f"""
        redis-cli hset lab_horizon:master:web10-abcd name web10-abcd pid {bystander} status running \\
            supervisors [] environment production
        redis-cli zadd lab_horizon:masters 4000000000 web10-abcd
    """)
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert releases(site) == {release}
    assert site.exists(f"/proc/{bystander}")


def test_horizon_that_we_may_not_signal_is_refused_unless_its_manager_can(server, project, go_live):
    project.use_horizon()
    before = go_live().current()
    open_to(server, "www-data")
    server.supervisor("horizon", count=1, command=HORIZON, user="www-data")
    server.wait_for_workers(2)
    assert "deploy ALL=(www-data) NOPASSWD" in project.run("deploy").expect(1).stdout
    assert releases(server) == {before}

    server.allow_sudo("/usr/bin/supervisorctl")
    result = project.run("deploy", "--json").expect(0)
    assert states(result) == ["ready"] * 4
    assert releases(server) == {result.json["release"]}


def test_a_killed_agent_does_not_leave_horizon_suspended(horizon, project):
    site = horizon()
    site.wait_for_job(site.dispatch(600), finished=False)
    [supervisor] = pids(site, "horizon:supervisor")
    deploy = project.start("deploy")
    deploy.wait_for("finishing App")
    assert "T (stopped)" in site.read(f"/proc/{supervisor}/status")
    site.run(f"pkill -{signal.SIGKILL:d} -f 'artisan-deployer$'")
    deploy.wait().expect(4)
    wait_until(lambda: len(site.workers()) == 2 and "T (stopped)" not in site.read(f"/proc/{supervisor}/status"))


def test_under_systemd_the_master_outlives_a_job_that_prints_much(server, project, go_live):
    """systemd would kill the job with its master, even with fast_termination."""
    chatter = "while (! file_exists('/tmp/go')) usleep(9000); echo str_repeat('x', 1 << 20); $start = hrtime(true);"
    project.replace("app/Jobs/RecordedJob.php", "$start = hrtime(true);", chatter)
    project.use_horizon({"fast_termination": True})
    before = go_live().current()
    server.systemd("horizon", count=1, command=HORIZON, kind="plain", KillMode="mixed")
    job = server.dispatch(3, mode="busy")
    server.wait_for_job(job, finished=False)
    deploy = project.start("deploy")
    deploy.wait_for("finishing App")
    server.run("touch /tmp/go")
    deploy.wait().expect(0)
    assert [(run.release, run.complete) for run in server.jobs(job)] == [(before, True)]
    assert releases(server) == {server.current()}
