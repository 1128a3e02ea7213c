"""What fails after the switch: a release is rolled back for what it has broken, and for nothing else."""

import re

from lab import CURRENT, WORKER, Traffic, faults, wait_until
from lab.traffic import asking
from tests.server.checks import assert_all_on, states

JOB = "app/Jobs/RecordedJob.php"
PAGES = r"""
Route::get('/rare', function () {
    return strlen([]);
});
Route::get('/rates', function () {
    if (is_file('/var/lib/lab/outage')) throw new \RuntimeException('No rates today');
});
"""
GUARDED = r"""
Route::get('/account', function () {
    if (request('guest')) throw new \Illuminate\Auth\AuthenticationException('', [], '/');  // As `auth` does.
    return 'Welcome';
});
"""
# As a job does that passes its timeout, or that the kernel picks when memory runs out.
KILL = "if ($this->mode === 'kill') posix_kill(getmypid(), 9);"


def in_workers(project, php):
    faults.on_boot(project, f"if ({faults.MANAGED_WORKER}) {{ {php} }}")


def start(server, count=2, command=WORKER):
    server.allow_supervisorctl()
    server.supervisor(count=count, command=command, startsecs=0)
    server.wait_for_workers(count)
    return server.current()


def failed_classes(server):
    return re.findall(r"App\\Jobs\\(\w+)", server.artisan("queue:failed"))


def test_idle_workers_are_proven_by_their_turns_and_then_sleep_as_they_were_told(live, project):
    """With these options, Laravel's own alarm ends an idle worker before it has lasted one poll."""
    start(live, command=f"{WORKER} --sleep=60")
    faults.on_boot(project, "$this->app['queue']->looping(fn () => \\App\\Support\\Lab::record(['event' => 'turn']));")
    result = project.run("deploy", "--json").expect(0)
    release, workers = result.json["release"], result.json["hosts"][0]["workers"]
    assert [bool(re.search(r"took \d+ turns", worker["evidence"])) for worker in workers] == [True, True]
    records = live.read("/var/lib/lab/jobs.jsonl")
    assert [records.count(f'"pid":{worker.pid},') >= 4 for worker in live.workers()] == [True, True]
    assert states(project.run("status", "--json").expect(0)) == ["ready", "ready"]
    assert_all_on(live, release, 2)
    assert not live.exists(f"{CURRENT}/bootstrap/cache/trail.log")

    # Once the deploy has ended, each takes at most one more short sleep.
    def count():
        return live.read("/var/lib/lab/jobs.jsonl").count("turn")

    before = count()
    project.run("verify").expect(0)
    project.run("verify", "--watch", "1.5").expect(0)
    assert count() <= before + 2

    workers = project.run("restart", "--json").expect(0).json["hosts"][0]["workers"]
    assert [bool(re.search(r"took \d+ turns", worker["evidence"])) for worker in workers] == [True, True]


def test_a_release_that_breaks_jobs_or_a_page_is_rolled_back_and_its_jobs_can_be_retried(live, project):
    before = start(live)
    live.dispatch(mode="fail")
    project.replace(JOB, "$record = [", 'throw new \\RuntimeException("No luck with $this->id");\n$record = [')
    project.commit()
    with Traffic(live, requests=2, jobs=6, job_seconds=0, drain=0) as traffic:
        result = project.run("deploy").expect(2)
    assert_all_on(live, before, 2)
    assert "RuntimeException: No luck with" in result.stdout and f"{JOB}:20" in result.stdout
    assert failed_classes(live).count("RecordedJob") >= 3
    project.run(*re.search(r"invoke (retry .*)", result.stdout)[1].split()).expect(0)
    wait_until(lambda: set(traffic.dispatched) <= {run.id for run in live.jobs() if run.complete})
    assert failed_classes(live) == ["FailingJob"]
    assert "1 job retried" not in project.run("retry", "--release", "none").expect(1).stdout

    # Each is tried twice: what a failed release has logged is no excuse for the next.
    project.revert()
    missing_column = ("'legacy' =>", "'absent' =>", "no column named absent")
    type_error = ("Lab::release(), 'legacy'", "strlen([]), 'legacy'", "TypeError")
    for old, new, cause in missing_column, type_error, type_error:
        project.replace(faults.CONTROLLER, old, new)
        project.commit()
        with asking(live.get, "/notes"):
            output = project.run("deploy").expect(2).stdout
        assert cause in output and "GET /notes" in output and "invoke retry" not in output
        assert live.current() == before
        project.revert()


def test_a_logged_bug_excuses_only_its_own_function(server, project, go_live):
    project.replace(faults.CONTROLLER, "usleep(", "strlen([]); usleep(")
    project.commit()
    go_live()
    assert server.get("/slow").status == 500
    asks = "curl -s -o /dev/null -H 'Host: app.test' localhost/slow localhost/notes"
    project.configure({"workers": {"mode": "none"}, "hooks": [{"after": "health", "run": asks}]})
    project.replace(faults.CONTROLLER, "strlen([]); usleep(", "$unused = 1; strlen([]); usleep(")
    project.commit()
    assert "it happened before this release too" in project.run("deploy").expect(0).stdout
    project.replace(faults.CONTROLLER, "$note = [", "strlen([]); $note = [")
    project.commit()
    assert "1 x GET /notes: TypeError" in project.run("deploy").expect(2).stdout


def test_neither_a_warning_elsewhere_nor_a_guests_redirect_excuses_a_page(server, project, go_live):
    project.replace(faults.CONTROLLER, "usleep(", "echo $user; usleep(")
    project.write("routes/web.php", project.read("routes/web.php") + GUARDED)
    project.commit()
    go_live()
    assert server.get("/slow").status == 500
    asks = "curl -s -o /dev/null -H 'Host: app.test' localhost/account?guest=1 'localhost/{slow,account}?[1-3]'"
    project.configure({"workers": {"mode": "none"}, "hooks": [{"after": "health", "run": asks}]})
    project.replace(faults.CONTROLLER, "echo $user; usleep(", "$unused = 1; echo $user; usleep(")
    project.commit()
    assert "it happened before this release too" in project.run("deploy").expect(0).stdout
    project.replace("routes/web.php", "return 'Welcome';", "return $user;")
    project.commit()
    assert "3 x GET /account: ErrorException: Undefined variable $user" in project.run("deploy").expect(2).stdout


def test_what_fails_without_the_releases_doing_rolls_nothing_back(server, project, go_live):
    project.write("routes/web.php", project.read("routes/web.php") + PAGES)
    project.replace(JOB, "$record = [", f"{KILL}\n$record = [")
    project.replace("app/Jobs/FailingJob.php", "failed on purpose", "cannot be done")
    project.commit()
    go_live()
    start(server)
    # None of these has ever failed before. The file of the first two changes, though not their code.
    get = "curl -s -o /dev/null -H 'Host: app.test' localhost"
    paths = ["/rare", *["/rates", "/dispatch?mode=fail"] * 4]
    hook = "\n".join(["touch /var/lib/lab/outage", *(f"{get}'{path}'" for path in paths)])
    project.configure({"hooks": [{"after": "restart", "run": hook}]})
    project.replace("routes/web.php", "Route::get('/up'", "Route::get('/new', fn () => 1);\nRoute::get('/up'")
    project.change()
    with Traffic(server) as traffic:
        result = project.run("deploy").expect(0)
    assert traffic.problems == {}
    assert all(cause in result.stdout for cause in ("GET /rare", "4 x GET /rates", "cannot be done"))

    # Now their code changes, and jobs kill the workers of both releases.
    project.replace("routes/web.php", "strlen([]);", "strlen([]) + 1;")
    project.replace("app/Jobs/FailingJob.php", "throw new", "usleep(1); throw new")
    project.change()
    with asking(server.get, "/dispatch?mode=kill", every=0.6):
        wait_until(lambda: server.read("/var/log/supervisor/supervisord.log").count("SIGKILL") >= 2)
        result = project.run("deploy", "--json").expect(0)
    assert re.search(r"RecordedJob: The worker died in it", " ".join(result.json["hosts"][0]["notes"]))
    assert_all_on(server, result.json["release"], 2)


def test_workers_that_cannot_poll_or_outlive_a_job_are_not_ready(live, project):
    before = start(live)
    in_workers(project, r"\Illuminate\Queue\Worker::popUsing('default', fn () => throw new \Exception('No poll'));")
    assert "every poll throws Exception: No poll" in project.run("deploy").expect(2).stdout
    assert_all_on(live, before, 2)

    project.release_by_hand(live, "by-hand")
    live.artisan("queue:restart")
    live.wait_for_workers(2, "by-hand")
    assert "No poll" in project.run("verify").expect(1).stdout
    assert "No poll" in project.run("doctor").expect(1).stdout

    project.revert()
    before = project.run("deploy", "--json").expect(0).json["release"]
    in_workers(project, "$this->app['queue']->after(fn () => exit(1));")
    with asking(live.get, "/dispatch", every=0.7):
        assert "died" in project.run("deploy").expect(2).stdout
    assert_all_on(live, before, 2)

    live.run("redis-cli config set min-replicas-to-write 1")
    for task in "verify", "doctor":
        assert "NOREPLICAS" in project.run(task).expect(1).stdout


def test_workers_that_die_later_are_found_by_a_watch_and_by_verify(live, project):
    before = start(live, count=1)
    die = "if (is_file('/var/lib/lab/die')) { unlink('/var/lib/lab/die'); exit(1); }"
    in_workers(project, f"$this->app['queue']->looping(function () {{ {die} }});")

    def kill_one():
        live.run("touch /var/lib/lab/die", user="deploy")
        wait_until(lambda: not live.exists("/var/lib/lab/die"))

    # The client is killed, and the server goes back by itself.
    running = project.start("deploy", "--watch", "300")
    running.wait_for("For 300 s")
    running.kill()
    kill_one()
    kill_one()
    wait_until(lambda: live.current() == before)
    live.wait_until_quiet()
    assert_all_on(live, before, 1)

    project.run("deploy").expect(0)
    kill_one()
    running = project.start("verify")
    while running.running:
        kill_one()
    assert "died again" in running.wait().expect(1).stdout

    kill_one()
    running = project.start("doctor")
    running.wait_for("has just died")
    kill_one()
    assert "died again" in running.wait().expect(1).stdout


def test_a_rollback_ends_a_watch_before_it_removes_anything(live, project):
    before = start(live, count=1)
    faults.drop_column(project)
    running = project.start("deploy", "--watch", "300")
    running.wait_for("For 300 s")
    project.run("rollback").expect(0)
    assert "A rollback ended the watch" in running.wait().expect(3).stdout
    assert_all_on(live, before, 1)
    assert live.get("/notes").status == 200


def test_verify_watches_another_tools_release(by_hand, project):
    project.change()
    project.release_by_hand(by_hand, "good")
    start(by_hand, count=1)
    with asking(by_hand.get, "/notes", "/dispatch?mode=fail"):
        assert "not blamed" in project.run("verify", "--watch", "1").expect(0).stdout
        project.replace(faults.CONTROLLER, "Lab::release(), 'legacy'", "strlen([]), 'legacy'")
        project.commit()
        project.release_by_hand(by_hand, "bad")
        by_hand.artisan("queue:restart")
        output = project.run("verify", "--wait", "30", "--watch", "30").expect(1).stdout
    assert "TypeError" in output and f"{faults.CONTROLLER}:25" in output
    assert by_hand.current() == "bad"


def test_a_restart_command_that_fails_is_reported(live, project):
    start(live, count=1)
    live.run("redis-cli acl setuser default -set")  # The queue's scripts need no SET, and the stamp does.
    result = project.run("deploy").expect(0)
    assert re.search(r"`queue:restart` failed in .*\n.*(NOPERM|cannot be read back)", result.stdout)
    assert_all_on(live, live.current(), 1)


def test_verify_waits_for_a_slow_boot_after_another_host_is_done(servers, project):
    fast, slow = servers(2)
    in_workers(
        project, "while (is_file('/var/lib/lab/slow') && microtime(true) < $_SERVER['REQUEST_TIME'] + 12) sleep(1);"
    )
    project.run("deploy").expect(0)
    start(fast, count=1)
    slow.run("touch /var/lib/lab/slow")
    slow.systemd(count=1)
    result = project.run("verify", "--json").expect(0)
    assert (states(result), states(result, 1)) == (["ready"], ["ready"])


def test_hosts_watch_together(servers, project):
    hosts = servers(2)
    project.configure({"workers": {"mode": "none"}})
    before = project.run("deploy", "--json").expect(0).json["release"]
    project.replace(faults.CONTROLLER, "Lab::release(), 'legacy'", "strlen([]), 'legacy'")
    project.commit()
    running = project.start("deploy", "--watch", "300", "--batch", "1")
    running.wait_for("For 300 s")
    assert hosts[1].get("/notes").status == 500
    assert "TypeError" in running.wait().expect(2).stdout
    assert [host.current() for host in hosts] == [before, before]


def test_without_a_trail_workers_that_were_dying_already_roll_nothing_back(server, project, go_live):
    project.replace(JOB, "$record = [", f"{KILL}\n$record = [")
    project.configure({"build": {"caches": ["route"]}, "health": {"enabled": False}})
    project.commit()
    go_live()
    before = start(server, count=1)
    project.change()
    with asking(server.get, "/dispatch?mode=kill", every=0.3):
        wait_until(lambda: "SIGKILL" in server.read("/var/log/supervisor/supervisord.log"))
        assert "killed by signal 9" in project.run("deploy").expect(3).stdout
    assert server.current() != before
