"""Whatever a manager keeps alive moves with the release, whether or not we know its name. A one-off is left alone."""

from lab import CURRENT, SITE, wait_until
from lab.setups import open_to
from tests.server.queue_tools import complaints, doctor

COMMANDS = r"""
foreach (['app:consume', 'app:wrapped', 'app:service', 'app:import', 'app:tick', 'app:oneshot', 'app:timed', 'app:exempt', 'app:titled', 'app:forking', 'app:sick'] as $name) {
    \Illuminate\Support\Facades\Artisan::command("$name {word?}", function () use ($name) {
        if ($name === 'app:titled') cli_set_process_title('consumer: idle');
        if ($name === 'app:forking') pcntl_fork();
        if (file_exists(base_path($name === 'app:sick' ? 'SICK' : 'BROKEN'))) exit(1);
        pcntl_async_signals(true);
        pcntl_signal(SIGINT, function () use ($name) { \App\Support\Lab::record(['event' => "$name got INT"]); exit(0); });
        while (true) sleep(1);
    });
}
"""  # noqa: E501
CONSUMER = r"""<?php

namespace App\Console\Commands;

class Consume extends \Illuminate\Queue\Console\WorkCommand
{
    public function __construct()
    {
        $this->signature = str_replace('queue:work', 'rabbitmq:consume', $this->signature);
        parent::__construct(app('queue.worker'), app('cache.store'));
    }
}
"""
# It is not PHP, so it does not hold its script open.
RELAY = "import os, time\nopen('/tmp/relay', 'w').write(os.path.realpath(__file__).split('/')[-2])\ntime.sleep(999)\n"
ARTISAN = f"/usr/bin/php {CURRENT}/artisan"


def with_commands(project):
    project.write("routes/console.php", project.read("routes/console.php") + COMMANDS)
    project.write("relay.py", RELAY)
    project.commit()


def running(server):
    return {each.command: each for each in server.processes() if each.command.startswith("app:")}


def titled_release(server):
    return server.infra.run("readlink /proc/$(pgrep -f '^consumer: idle')/fd/3").stdout.split("/")[-2:-1]


def test_what_is_kept_alive_moves_and_a_one_off_stays(server, project, go_live):
    with_commands(project)
    project.configure({"keep": 2, "workers": {"mode": "none", "ignore": ["app:exem*"]}})
    old = go_live().current()
    server.supervisor("titled", count=1, command=f"{ARTISAN} app:titled")
    server.supervisor("consume", count=1, command="php artisan app:consume", stopsignal="INT")
    wrapper = f"sh -c 'cd {CURRENT} && php artisan app:wrapped; exit $?'"
    server.supervisor("wrapped", count=1, command=wrapper, stopasgroup=True)
    server.supervisor("tick", count=1, command="sh -c 'while true; do php artisan app:tick; sleep 60; done'")
    server.systemd("relay", count=1, kind="plain", command=f"/usr/bin/python3 {CURRENT}/relay.py", directory=None)
    server.systemd("exempt", count=1, kind="plain", command=f"{ARTISAN} app:exempt")
    server.systemd("unrelated", count=1, kind="plain", command="/usr/bin/sleep 999")
    server.systemd(count=1)
    server.run(f"systemd-run -q --no-block --uid=deploy -p Type=oneshot {ARTISAN} app:oneshot")
    server.write("/etc/systemd/system/timed.timer", "[Timer]\nOnCalendar=yearly\n")
    server.systemd("timed", count=1, kind="plain", command=f"{ARTISAN} app:timed", Restart="on-failure")
    server.run("systemctl start timed.timer")
    server.spawn("php artisan app:import hunter2")
    before = wait_until(lambda: len(found := running(server)) == 7 and titled_release(server) and found)
    (worker,), unrelated = server.wait_for_workers(1), server.run("pgrep -xf '/usr/bin/sleep 999'").stdout

    done = project.run("deploy", "--json").expect(0)
    new, after = done.json["release"], running(server)
    rows = sorted((row["kind"], row["release"], row["state"]) for row in done.json["hosts"][0]["workers"])
    assert rows == [(kind, new, "ready") for kind in ("app:consume", "app:titled", "app:wrapped", "relay.py")]
    assert [after[name].release for name in ("app:consume", "app:wrapped")] == [new, new]
    assert (server.read("/tmp/relay"), titled_release(server)) == (new, [new])
    assert "app:consume got INT" in server.read("/var/lib/lab/jobs.jsonl")
    for name in ("app:tick", "app:oneshot", "app:timed", "app:import", "app:exempt"):
        assert (after[name].pid, after[name].release) == (before[name].pid, old)
        assert (f"`{name}` (pid {after[name].pid}) still runs release {old}" in done.stdout) == (name != "app:exempt")
    assert "hunter2" not in done.stdout
    assert (server.workers(), server.run("pgrep -xf '/usr/bin/sleep 999'").stdout) == ([worker], unrelated)

    server.run("systemctl stop worker@1 exempt timed; supervisorctl stop tick:* titled:* wrapped:*")
    project.write("BROKEN", "")
    project.commit()
    assert "consume:consume_00 (pid" in project.run("deploy").expect(2).stdout
    assert (running(server)["app:consume"].release, server.read("/tmp/relay")) == (new, new)
    assert "app:wrapped" not in running(server)
    assert server.exists(f"{SITE}/releases/{old}/artisan")


def test_a_daemon_that_we_may_not_restart_is_unproven_until_we_may(server, project, go_live):
    with_commands(project)
    project.configure({"workers": {"mode": "none"}})
    open_to(go_live(), "www-data")
    server.systemd("consume", count=1, kind="plain", command=f"{ARTISAN} app:consume", user="www-data")
    server.systemd("service", count=1, kind="plain", command=f"{ARTISAN} app:service", Restart="on-failure")
    before = wait_until(lambda: len(found := running(server)) == 2 and found)
    said = project.run("deploy").expect(3).stdout
    assert "sudo systemctl restart consume.service" in said
    assert "sudo systemctl restart service.service" in said
    assert [each.pid for each in running(server).values()] == [each.pid for each in before.values()]
    project.run("verify").expect(1)

    server.allow_sudo()
    project.run("deploy").expect(0)
    assert [each.release for each in running(server).values()] == [server.current()] * 2


def test_a_daemon_that_was_failing_is_no_reason_to_roll_back_and_gets_its_fix(server, project, go_live):
    with_commands(project)
    project.write("SICK", "")
    project.commit()
    project.configure({"keep": 2, "workers": {"mode": "none"}})
    first = go_live().current()
    server.allow_supervisorctl()
    server.supervisor("sick", count=1, command=f"{ARTISAN} app:sick", startretries=0, startsecs=10)
    server.supervisor("forking", count=1, command=f"{ARTISAN} app:forking", stopasgroup=True)
    server.spawn(f"python3 {CURRENT}/relay.py", directory="/")
    wait_until(lambda: "FATAL" in server.run("supervisorctl status", check=False).stdout)
    assert "it was failing before this run" in " ".join(project.run("deploy").expect(3).stdout.split())
    project.git("rm", "SICK")
    project.commit()
    project.run("deploy").expect(0)
    moved = sorted((each.command, each.release) for each in server.processes())
    assert moved == [(command, server.current()) for command in ("app:forking", "app:forking", "app:sick")]
    assert f"Release {first} is kept" in project.run("deploy").expect(0).stdout


def test_a_consumer_built_on_laravels_worker_finishes_its_job_undisturbed(server, project, go_live):
    """A stand-in for rabbitmq:consume, which also extends the queue:work command."""
    project.write("app/Console/Commands/Consume.php", CONSUMER)
    project.commit()
    go_live().systemd(count=1, command=f"{ARTISAN} rabbitmq:consume --sleep=1")
    job = server.dispatch(3, id="long")
    server.wait_for_job(job, finished=False)
    report = project.run("deploy", "--json").expect(0).json
    assert [run.complete for run in server.jobs(job)] == [True]
    assert server.wait_for_job(server.dispatch()).release == report["release"]
    assert complaints(doctor(project)) == set()


def test_a_shell_loop_that_keeps_its_release_is_seen_between_its_runs(live, project):
    project.configure({"workers": {"mode": "none"}})
    loop = "sh -c 'while true; do %s; sleep 600; done'"
    live.supervisor("follows", count=1, command=loop % f"cd {CURRENT}; php artisan schedule:run")
    live.supervisor("absolute", count=1, command=loop % f"{ARTISAN} schedule:run")
    live.supervisor("other", count=1, command=loop % "php artisan env")
    wait_until(lambda: live.run("pgrep -cx sleep", check=False).stdout == "3\n")
    old = live.current()
    said = project.run("deploy").expect(0).stdout
    assert (f"runs `env` in release {old}" in said, "schedule:run" in said) == (True, False)

    live.supervisor("pinned", count=1, command=loop % "php artisan schedule:run")
    wait_until(lambda: live.run("pgrep -cx sleep", check=False).stdout == "4\n")
    old = live.current()
    assert f"runs `schedule:run` in release {old}" in project.run("deploy").expect(3).stdout
