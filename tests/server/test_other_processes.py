"""Other processes that pin a release. queue:listen and schedule:work are real; the rest are stand-ins."""

from lab import CURRENT, Traffic, wait_until
from tests.server.checks import UNTIL_STARTED

# Each waits as its package does: for a key in the cache to change, or for a signal.
STAND_INS = r"""
foreach (['reverb:start' => 'reverb', 'pulse:work' => 'pulse', 'pulse:check' => 'pulse', 'inertia:start-ssr' => 'ssr'] as $name => $key) {
    \Illuminate\Support\Facades\Artisan::command($name, function () use ($key) {
        for ($stamp = cache()->get("stand-in:$key"); cache()->get("stand-in:$key") == $stamp; ) usleep(200000);
        \App\Support\Lab::record(['event' => "$key left when asked"]);
    });
}
foreach (['reverb:restart' => 'reverb', 'pulse:restart' => 'pulse', 'inertia:stop-ssr' => 'ssr'] as $name => $key) {
    \Illuminate\Support\Facades\Artisan::command($name, function () use ($key) { cache()->forever("stand-in:$key", microtime()); });
}
"""  # noqa: E501


def deploy_onto(server, project, commands):
    for number, command in enumerate(commands):
        server.systemd(f"unit{number}", count=1, kind="plain", command=f"/usr/bin/php {CURRENT}/artisan {command}")
    names = sorted(command.split()[0] for command in commands)

    def running():
        return {process.command: process.release for process in server.processes() if process.command in names}

    wait_until(lambda: sorted(running()) == names and all(running().values()))
    report = project.run("deploy", "--json").expect(0).json
    assert running() == dict.fromkeys(names, report["release"])
    rows = [(row["kind"], row["release"], row["state"]) for row in report["hosts"][0]["workers"]]
    assert sorted(rows) == [(name, report["release"], "ready") for name in names]


def test_a_listener_and_the_scheduler_restart_between_their_children(live, project):
    with Traffic(live, requests=1, jobs=1, job_seconds=0.3) as traffic:
        deploy_onto(live, project, ["queue:listen --sleep=1", "schedule:work"])
    assert traffic.problems == {}


def test_a_listeners_child_that_is_born_during_the_restart_finishes_its_job(live, project):
    """The listener is held, with no child at work, until the deploy has looked at it."""
    live.systemd(count=1, command=f"/usr/bin/php {CURRENT}/artisan queue:listen --sleep=1")
    wait_until(live.workers)
    (listener,) = [process.pid for process in live.processes() if process.command == "queue:listen"]
    live.run(f"kill -STOP {listener}")
    wait_until(lambda: not live.workers())
    before = live.current()
    live.dispatch(2, id="long")
    project.configure({"hooks": [{"after": "restart", "run": f"kill -CONT {listener}; {UNTIL_STARTED}"}]})
    project.run("deploy").expect(0)
    assert [run.complete for run in live.jobs()] == [True]
    assert before not in {process.release for process in live.processes()}


def test_stand_ins_for_reverb_pulse_and_inertia_restart_in_their_own_way(server, project, go_live):
    project.write("routes/console.php", project.read("routes/console.php") + STAND_INS)
    project.commit()
    commands = [
        "queue:work --sleep=1",
        "reverb:start",
        "pulse:work",
        "pulse:check",
        "inertia:start-ssr",
    ]
    deploy_onto(go_live(), project, commands)
    records = server.read("/var/lib/lab/jobs.jsonl")
    asked = {key: records.count(f"{key} left when asked") for key in ("reverb", "pulse", "ssr")}
    assert asked == {"reverb": 1, "pulse": 2, "ssr": 1}
