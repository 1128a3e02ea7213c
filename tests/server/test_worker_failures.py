"""Failing late is failing."""

import pytest

from lab import CURRENT, WORKER, Traffic, faults, wait_until
from tests.server.checks import assert_all_on, states


def only_some_come_back(project):
    faults.on_boot(project, "if (getenv('SUPERVISOR_PROCESS_NAME') === 'worker_01') exit(1);")


def exit_cleanly_at_boot(project):
    faults.on_boot(project, f"if ({faults.MANAGED_WORKER}) exit(0);")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.workers_hang, "hangs before its loop"),
        (faults.workers_die_on_second_poll, "Worker died on purpose"),
        (only_some_come_back, "worker:worker_01"),
        (exit_cleanly_at_boot, "exited with code 0"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_workers_that_do_not_come_up_roll_the_release_back(live, project, fault, cause):
    live.allow_supervisorctl()
    live.supervisor()
    live.wait_for_workers(2)
    before = live.current()
    project.configure({"workers": {"start_timeout": 12}})
    fault(project)
    result = project.run("deploy").expect(2)
    assert [worker.release for worker in live.workers()] == [before] * 2
    assert_all_on(live, before, 2)
    assert cause in result.stdout


def test_a_crash_is_not_mistaken_for_recycling(live, project):
    live.supervisor(command=f"{WORKER} --max-jobs=1", startsecs=0)
    live.wait_for_workers(2)
    before = live.current()
    faults.workers_die_on_second_poll(project)
    project.run("deploy").expect(2)
    assert_all_on(live, before, 2)


def test_workers_that_come_back_on_old_code_roll_the_release_back(live, project):
    """The loop entered `current` once, and stays in the release that it led to."""
    live.spawn("sh -c 'while :; do php artisan queue:work --sleep=1; done'", directory=CURRENT)
    live.wait_for_workers(1)
    before = live.current()
    assert "a shell loop keeps starting it on old code" in project.run("deploy").expect(2).stdout
    assert_all_on(live, before, 1)


def test_a_rollback_that_cannot_revive_the_workers_prints_the_command(live, project):
    live.supervisor(count=1, startretries=0, startsecs=5)
    wait_until(lambda: "RUNNING" in live.run("supervisorctl status", check=False).stdout)
    live.wait_for_workers(1)
    before = live.current()
    faults.workers_crash(project)
    result = project.run("deploy").expect(4)
    assert_all_on(live, before, 0)
    command = next(line for line in result.stdout.splitlines() if "Run: sudo " in line).partition("Run: sudo ")[2]
    assert "Worker crashed on purpose" in result.stdout
    assert states(project.run("verify", "--json").expect(1)) == ["crashed"]
    live.run(command)
    assert_all_on(live, before, 1)


@pytest.mark.parametrize("manager", ["supervisor", "systemd"])
def test_a_site_whose_workers_are_dead_deploys_its_fix_and_gets_them_back(server, project, go_live, manager):
    faults.workers_crash(project)
    go_live()
    if manager == "supervisor":
        server.supervisor(startretries=0)
        wait_until(lambda: server.run("supervisorctl status", check=False).stdout.count("FATAL") == 2)
    else:
        units = " ".join(server.systemd(StartLimitBurst=2, StartLimitIntervalSec=600))
        wait_until(lambda: server.run(f"systemctl is-failed {units}", check=False).stdout.split() == ["failed"] * 2)
    project.revert()

    # Not the release's fault, so no rollback; but nothing is proven either.
    result = project.run("deploy", "--json").expect(3)
    assert "Run: sudo s" in result.stderr
    assert_all_on(server, result.json["release"], 0)
    server.allow_sudo("/usr/bin/supervisorctl, /usr/bin/systemctl")
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert [worker.release for worker in server.workers()] == [release] * 2


def test_jobs_that_fail_after_the_switch_are_reported_and_can_roll_back(live, project):
    live.systemd()
    live.wait_for_workers(2)
    live.dispatch(mode="fail")
    fail = "curl -sf -H 'Host: app.test' 'localhost/dispatch?id=bad&seconds=0&mode=fail'"
    project.configure({"hooks": [{"after": "restart", "run": f'[ "$DEPLOY_ACTION" = rollback ] || {fail}'}]})
    wait_until(lambda: "FailingJob" in live.artisan("queue:failed"))
    assert "1 job has failed since the switch" in project.run("deploy").expect(0).stdout

    before = live.current()
    project.configure({"workers": {"max_failed_jobs": 0}})
    assert "FailingJob" in project.run("deploy").expect(2).stdout
    assert_all_on(live, before, 2)


def test_workers_without_pcntl_are_proven_by_lasting(live, project):
    live.run("for d in /etc/php/*/cli/conf.d; do echo disable_functions=pcntl_signal >$d/99-off.ini; done")
    faults.on_boot(
        project,
        r"""$this->app->extend('queue.worker', fn ($worker, $app) => new class($app['queue'],
        $app['events'], $app[\Illuminate\Contracts\Debug\ExceptionHandler::class], fn () => false)
        extends \Illuminate\Queue\Worker { protected function supportsAsyncSignals() { return false; } });""",
    )
    project.run("deploy").expect(3)
    live.systemd()
    wait_until(lambda: len([worker for worker in live.workers() if worker.release]) == 2)
    with Traffic(live, requests=2) as traffic:
        release = project.run("deploy", "--json").expect(0).json["release"]
    assert traffic.problems == {}
    assert [(worker.release, worker.catches_sigcont) for worker in live.workers()] == [(release, False)] * 2


def test_a_program_that_supervisor_has_not_loaded_is_no_reason_to_roll_back(live, project):
    live.allow_supervisorctl()
    live.supervisor(count=1)
    live.wait_for_workers(1)
    live.write("/etc/supervisor/conf.d/new.conf", f"[program:new]\ncommand={WORKER}\nuser=deploy\nautorestart=true\n")
    result = project.run("deploy", "--json").expect(3)
    assert "supervisorctl update" in result.stderr
    assert_all_on(live, result.json["release"], 1)


def test_supervisor_itself_is_down(live, project):
    live.supervisor()
    live.wait_for_workers(2)
    live.run("systemctl stop supervisor")
    output = project.run("verify").expect(1).output
    assert "Supervisor is not running" in output and "supervisorctl" not in output
    live.run(output.partition("Run: sudo ")[2].splitlines()[0])
    live.wait_for_workers(2)

    # Started by hand, it runs although its unit does not.
    live.run("systemctl stop supervisor; supervisord -c /etc/supervisor/supervisord.conf")
    live.wait_for_workers(2)
    live.run("supervisorctl stop all")
    assert "Run: sudo supervisorctl start" in project.run("verify").expect(1).output
