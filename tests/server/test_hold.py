"""Holding requests, workers and the scheduler: it is bounded, ends with the agent, and is only for what needs it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import CURRENT, SITE, faults, wait_until
from lab.interruptions import GO, HELD, HOLD_IN_MIGRATION, let_go, wait_for_lock, wait_until_held
from tests.server.checks import assert_all_on
from tests.server.databases import Database, deploy

TICKS = "/var/lib/lab/ticks"


def slow_rename(server, project, table):
    """Of a table that the app does not use. It lasts until `let_go`."""
    server.run(f"rm -f {HELD} {GO}")
    Database(server, "sqlite")(f"create table {table} (id);")
    project.migration(f"rename_{table}", f"{HOLD_IN_MIGRATION} Schema::rename('{table}', '{table}_2');")


def schedule_ticks(project):
    tick = f"file_put_contents('{TICKS}', \\App\\Support\\Lab::release().\"\\n\", FILE_APPEND)"
    method = f"protected function schedule($schedule) {{ $schedule->call(fn () => {tick})->everyMinute(); }}"
    project.replace(
        "app/Console/Kernel.php", "protected function commands", f"{method}\n    protected function commands"
    )
    project.commit()


def waits_at_gate(server, pattern):
    """Asleep in a process that nothing else would make sleep."""
    return "nanosleep" in server.run(f"for pid in $(pgrep -f '{pattern}'); do cat /proc/$pid/wchan; done").stdout


def test_requests_jobs_and_the_scheduler_wait_until_the_migration_or_the_agent_ends(project, go_live):
    schedule_ticks(project)
    live = go_live()
    live.supervisor(count=1)
    live.wait_for_workers(1)
    project.configure({"migrate": {"hold": 120, "grace": 0}})
    old = live.current()
    slow_rename(live, project, "one")
    running = live.dispatch(mode="hold")
    live.wait_for_job(running, finished=False)
    with ThreadPoolExecutor() as pool:
        client = project.start("deploy")
        wait_until(lambda: "paused" in live.run(f"cat {CURRENT}/bootstrap/cache/gate.json", check=False).stdout)
        # The site serves while the running job ends, and nothing new starts.
        waiting = live.dispatch()
        scheduler = pool.submit(live.artisan, "schedule:run")
        wait_until(lambda: waits_at_gate(live, "[s]chedule:run"))
        live.let_go()
        wait_until_held(live)
        page = pool.submit(live.get)
        wait_until(lambda: waits_at_gate(live, "[p]hp-fpm: pool"))
        assert (page.done(), live.jobs(waiting), live.exists(TICKS)) == (False, [], False)
        let_go(live)
        client.wait().expect(0)
        new = live.current()
        assert (live.wait_for_job(running).release, live.wait_for_job(waiting).release) == (old, new)
        assert (page.result().status, page.result().release) == (200, new)
        scheduler.result()
        assert live.read(TICKS) == f"{new}\n"

        slow_rename(live, project, "two")
        job = live.dispatch(delay=3600)
        client = project.start("deploy")
        agent = wait_until_held(live)
        delayed = "lab_database_queues:default:delayed"
        live.run(f"redis-cli zunionstore {delayed} 1 {delayed} weights 0")  # The job is due now.
        page, scheduler = pool.submit(live.get), pool.submit(live.artisan, "schedule:run")
        wait_until(lambda: waits_at_gate(live, "[p]hp-fpm: pool") and waits_at_gate(live, "[s]chedule:run"))
        live.run(f"kill -KILL {agent}")
        # The migration is still running.
        assert page.result(30).status == 200
        scheduler.result(30)
        assert (len(live.read(TICKS).split()), live.wait_for_job(job, timeout=30).complete) == (2, True)
    let_go(live)
    wait_for_lock(live)
    assert_all_on(live, deploy(project)["current"], 1)


def test_a_hold_is_bounded_and_a_backfill_holds_nothing(live, project):
    live.supervisor(count=1)
    live.wait_for_workers(1)
    project.configure({"migrate": {"hold": 1, "grace": 0}, "workers": {"drain_timeout": 1}})
    slow_rename(live, project, "one")
    live.wait_for_job(live.dispatch(mode="hold"), finished=False)
    before = live.current()
    assert "still finishing App\\Jobs\\RecordedJob" in deploy(project, 1)["problems"][0]["message"]
    live.let_go()
    assert live.wait_for_job(live.dispatch()).release == before

    project.configure({"workers": None})
    client = project.start("deploy")
    wait_until_held(live)
    assert live.wait_for_job(live.dispatch()).complete
    let_go(live)
    assert "Traffic was let go after `migrate.hold` (1 s)" in client.wait().expect(0).stdout

    project.configure({"migrate": {"hold": 600}})
    for is_beside_a_rename in False, True:
        live.run(f"rm {HELD} {GO}")
        project.migration("backfill", f"/* deployer: after switch */ DB::table('jobs')->count(); {HOLD_IN_MIGRATION}")
        if is_beside_a_rename:
            faults.rename_column(project)
        client = project.start("deploy")
        wait_until_held(live)
        assert live.get("/notes", timeout=30).status == 200
        assert live.wait_for_job(live.dispatch()).complete
        let_go(live)
        client.wait().expect(0)
    assert live.run(f"find {SITE}/releases -name 'gate.json*'").stdout == ""


def hold_slow_requests(project):
    wait = f"touch('{HELD}'); while (! file_exists('{GO}')) usleep(20000); return $this->notes();"
    project.replace(faults.CONTROLLER, "usleep((int) ($request", f"{wait} usleep((int) ($request")
    project.commit()


def test_a_slow_request_on_the_old_release_ends_before_the_rename(project, go_live):
    hold_slow_requests(project)
    live = go_live()
    old = live.current()
    faults.rename_column(project)
    hook = {"before": "switch", "run": f"until [ -e {HELD} ]; do sleep 0.05; done"}
    project.configure({"workers": {"mode": "none"}, "migrate": {"hold": 120, "grace": 0}, "hooks": [hook]})
    with ThreadPoolExecutor() as pool:
        client = project.start("deploy")
        wait_until(lambda: live.exists(f"{CURRENT}/bootstrap/cache/gate.json"))
        slow = pool.submit(live.get, "/slow")
        wait_until(lambda: live.current() != old)
        held = pool.submit(live.get, "/notes")
        wait_until(lambda: live.run("cat /proc/locks").stdout.count("READ") >= 2)
        assert Database(live, "sqlite").has_column("legacy")
        let_go(live)
        assert ("legacy" in slow.result().text, "modern" in held.result().text) == (True, True)
    client.wait().expect(0)


def test_without_a_cached_config_nothing_is_held_and_a_running_request_keeps_its_column(project, go_live):
    hold_slow_requests(project)
    project.configure({"build": {"caches": ["route"]}, "health": {"enabled": False}})
    project.configure({"workers": {"mode": "none"}, "migrate": {"hold": 1, "grace": 0}})
    live = go_live()
    faults.drop_column(project)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(live.get, "/slow")
        wait_until(lambda: live.exists(HELD))
        notes = "".join(deploy(project)["notes"])
        let_go(live)
        assert (slow.result().status, "stay pending" in notes, "A request to release" in notes) == (200, True, True)

    # With this setting, nginx keeps the script open, and that is no request.
    live.run("echo 'open_file_cache max=100;' >/etc/nginx/conf.d/cache.conf; systemctl restart nginx")
    live.run("chmod 600 /etc/nginx/conf.d/cache.conf")  # We cannot even see that it is on.
    assert live.get("/").status == 200
    assert "not all of its requests can be seen" in "".join(deploy(project)["notes"])
    assert not Database(live, "sqlite").has_column("legacy")

    faults.rename_column(project, "body", "modern")
    for task in "plan", "deploy":
        assert "equests cannot be held, because the config is not cached" in project.run(task).expect(0).stdout
    assert "modern" in live.get("/notes").text


def test_a_request_that_outlasts_the_wait_keeps_its_column_or_is_named(project, go_live):
    hold_slow_requests(project)
    live = go_live()
    hook = {"before": "switch", "run": f"until [ -e {HELD} ]; do sleep 0.05; done"}
    project.configure({"workers": {"mode": "none"}, "migrate": {"hold": 1, "grace": 0}, "hooks": [hook]})

    def deploy_beside_a_slow_request():
        live.run(f"rm -f {HELD} {GO}")
        with ThreadPoolExecutor() as pool:
            client = project.start("deploy")
            wait_until(lambda: live.exists(f"{CURRENT}/bootstrap/cache/gate.json"))
            slow = pool.submit(live.get, "/slow")
            result = client.wait()
            let_go(live)
            return " ".join(result.expect(0).stdout.split()), slow.result()

    faults.drop_column(project)
    said, slow = deploy_beside_a_slow_request()
    assert (slow.status, Database(live, "sqlite").has_column("legacy")) == (200, True)
    assert "stay pending" in said and "A request to release" in said

    faults.rename_column(project, "body", "text")
    said, _ = deploy_beside_a_slow_request()
    assert "was still running when the migration began" in said


@pytest.mark.parametrize(("flags", "when"), [(["--maintenance"], "auto"), ([], "after_switch")])
def test_a_drop_that_the_user_has_placed_waits_for_an_old_request(project, go_live, flags, when):
    hold_slow_requests(project)
    live = go_live()
    faults.drop_column(project)
    project.configure({"workers": {"mode": "none"}, "migrate": {"hold": 120, "grace": 0, "when": when}})
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(live.get, "/slow")
        wait_until(lambda: live.exists(HELD))
        client = project.start("deploy", *flags)
        wait_until(lambda: "Waiting for the requests" in client.output or not client.running)
        let_go(live)
        assert (slow.result().status, "legacy" in slow.result().text) == (200, True)
    assert "may fail" not in client.wait().expect(0).stdout
    assert not Database(live, "sqlite").has_column("legacy")


def test_a_removal_says_when_requests_from_before_the_deploy_cannot_be_seen(live, project):
    live.run(f"chown root {CURRENT}/public/index.php")  # Only its owner may ask whether a file is open.
    faults.drop_column(project)
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}})
    assert "not all of its requests can be seen" in "".join(deploy(project)["notes"])
