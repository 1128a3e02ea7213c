"""`restart`: new processes on the same release."""

from lab import CURRENT, HORIZON, WORKER, wait_until
from tests.server.checks import states


def pids(server, queue=""):
    return {worker.pid for worker in server.workers() if queue in worker.args}


def test_one_pool_then_all_then_one_that_hangs(live, project):
    release = live.current()
    assert "no workers or daemons" in project.run("restart").expect(1).stdout
    live.supervisor(count=1, command=f"{WORKER} --queue=default --timeout=0")
    live.systemd("mail", count=1, command=f"{WORKER} --queue=mail")
    live.wait_for_workers(2)
    default, mail = pids(live, "default"), pids(live, "mail")
    assert "Choose one of: mail, worker." in project.run("restart", "--pool", "male").expect(1).stdout
    project.run("restart", "--dry").expect(0)
    assert pids(live) == default | mail

    job = live.dispatch(1.5, queue="mail")
    live.wait_for_job(job, finished=False)
    report = project.run("restart", "--pool", "mail", "--json").expect(0).json
    assert pids(live, "default") == default
    assert {row["pid"] for row in report["hosts"][0]["workers"]} == pids(live, "mail") != mail
    assert (report["action"], report["release"], live.current()) == ("restart", release, release)
    assert [run.complete for run in live.jobs(job)] == [True]
    assert not live.exists(f"{CURRENT}/bootstrap/cache/trail.log")

    project.configure({"workers": {"drain_timeout": 2}})
    live.wait_for_job(live.dispatch(mode="hold"), finished=False)
    stuck = project.run("restart", "--json").expect(3)
    assert (states(stuck), pids(live, "default")) == (["ready", "draining"], default)
    assert "restart --force" in stuck.stderr

    said = project.run("restart", "--force").expect(0).stdout
    assert f"(pid {min(default)}), which hangs. It may hold App\\Jobs\\RecordedJob" in " ".join(said.split())
    assert said.count("Killing") == 1
    assert len(pids(live) - default) == 2
    assert live.wait_for_job(live.dispatch()).release == release


def test_force_spares_a_job_within_its_time_and_ends_a_stopped_horizon_worker(server, project, go_live):
    project.use_horizon()
    go_live().supervisor("horizon", count=1, command=HORIZON)
    hung, _ = server.wait_for_workers(2)
    server.run(f"kill -STOP {hung.pid}")
    before = {process.pid for process in server.processes()}
    job = server.dispatch(7)
    server.wait_for_job(job, finished=False)
    said = project.run("restart", "--force", "--pool", "supervisor-1").expect(0).stdout
    assert (said.count("Killing"), f"(pid {hung.pid})" in said) == (1, True)
    assert [run.complete for run in server.jobs(job)] == [True]
    after = {process.pid for process in server.processes()}
    assert len(after) == 4 and not after & before


def test_a_worker_that_would_not_come_back_is_left_running(live, project):
    live.spawn()
    before = live.wait_for_workers(1)
    assert "no process manager" in project.run("restart").expect(1).stdout
    live.run(f"kill {before[0].pid}")
    wait_until(lambda: not live.workers())
    live.supervisor(count=1)
    before = live.wait_for_workers(1)
    live.run(f"echo 'broken(' >>{CURRENT}/bootstrap/app.php")
    assert "does not boot" in project.run("restart").expect(1).stdout
    assert live.workers() == before
