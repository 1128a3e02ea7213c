"""Command lines, Supervisor's files and systemd's answers, as tables and with seeded random input."""

import os
import random
import subprocess
import sys

import pytest

from deployer.agent.php.horizon import Master
from deployer.agent.processes import horizon, kinds, procfs, supervisor, systemd, upkeep
from deployer.agent.processes.census import Worker
from deployer.agent.processes.judge import DOUBT, FAIL, WAIT
from deployer.agent.processes.procfs import Process
from deployer.agent.processes.slots import GAVE_UP, RESPAWNING, RUNNING, STOPPED, UNSEEN, Launch
from deployer.agent.site.paths import Site


@pytest.fixture
def site(tmp_path):
    (tmp_path / "app/releases/1").mkdir(parents=True)
    (tmp_path / "app/current").symlink_to("releases/1")
    (tmp_path / "alias").symlink_to("app")
    return Site(str(tmp_path / "app"))


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("php artisan queue:work", "queue:work"),
        (
            "/usr/bin/php8.4 -d a=b /x/artisan --env=prod queue:work redis --queue a,b -v",
            "queue:work redis --queue=a,b",
        ),
        ("php artisan queue:work --force redis", "queue:work redis"),
        ("php artisan octane:swoole --port=80", "octane:start"),
        ("php artisan app:consume secret --token=secret", "app:consume"),
        ("php8.4 -d a=b /x/bin/consume.php queue:work", "consume.php"),
        ("/usr/bin/node --require tracing --max-old-space-size=99 bootstrap/ssr/ssr.js", "ssr.js"),
        ("bun run socket.ts", "socket.ts"),
        ("/x/current/bin/relay --port 1", "relay"),
        ("python3 -c code argument", None),
        ("php -r code", None),
        ("php -S 127.0.0.1:80 server.php", None),
        ("php artisan serve", None),
        ("/usr/sbin/php-fpm8.4 -y /x/current/fpm.conf", None),
        ("/x/current/frankenphp run", None),
        ("/x/current/frankenphp php-cli artisan queue:work", "queue:work"),
        ("sudo -u www php artisan queue:work", None),
        ("vim artisan queue:work", None),
    ],
)
def test_which_processes_are_workers(line, shown):
    invocation = kinds.parse_process(line.split())
    assert (invocation and str(invocation)) == shown


@pytest.mark.parametrize("seed", range(20))
def test_options_read_the_same_in_any_order_and_spelling(seed):
    dice = random.Random(seed)
    options = {name: str(dice.randint(0, 99)) for name in dice.sample(["sleep", "timeout", "max-jobs", "rest"], 3)}
    parts = [dice.choice([[f"--{name}={value}"], [f"--{name}", value]]) for name, value in options.items()]
    parts += [["sqs"], *([flag] for flag in dice.sample(["--daemon", "--force", "-vv", "--no-interaction"], 2))]
    dice.shuffle(parts)
    invocation = kinds.parse_process(["php", "artisan", "queue:work", *(word for part in parts for word in part)])
    assert invocation.arguments == ("sqs",)
    assert {name: invocation.number(name) for name in options} == {name: int(value) for name, value in options.items()}


def test_a_process_may_have_any_name(tmp_path):
    program = tmp_path / "a) Z (b"
    program.symlink_to("/bin/cat")
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(b"\n")
        child.stdin.flush()
        child.stdout.readline()
        seen = procfs.scan()[child.pid] if sys.platform == "linux" else pytest.skip("needs /proc")
    assert (seen.parent, seen.uid, seen.argv, seen.in_loop) == (os.getpid(), os.geteuid(), (str(program),), False)


@pytest.mark.parametrize(
    ("command", "directory", "ours", "pinned", "elsewhere"),
    [
        ("php {root}/current/artisan queue:work", "", True, None, False),
        ("php artisan queue:work", "{root}/current", True, None, False),
        ("php current/artisan horizon", "{root}", True, None, False),
        ("php {root}/../alias/current/artisan horizon", "", True, None, False),
        ("bash -c 'cd {root} && php current/artisan horizon'", "", True, None, False),
        ("php {root}/releases/1/artisan queue:work", "{root}/current", True, "releases/1", False),
        ("php artisan queue:work", "{root}/releases/1", True, "releases/1", False),
        ("php {root}/current/artisan queue:work", "{root}/releases/1", True, None, False),
        ("php {root}-two/current/artisan queue:work", "", False, None, True),
        ("php artisan queue:work", "/srv/other/current", False, None, True),
        ("php artisan queue:work", "", False, None, False),
    ],
)
def test_what_a_managers_command_says(site, command, directory, ours, pinned, elsewhere):
    launch = Launch(site, command.format(root=site.root), directory.format(root=site.root))
    assert (launch.is_ours, launch.pinned_to, launch.is_elsewhere) == (ours, pinned, elsewhere)


@pytest.fixture
def manager(site, tmp_path):
    (tmp_path / "main.conf").write_text("[supervisord]\nlogfile=%(here)s/log ; a comment\n[include]\nfiles = *.ini\n")
    (tmp_path / "app.ini").write_bytes(
        f"[program:w]\r\ncommand=php {site.link}/artisan queue:work\r\n  --queue=q%(process_num)d\r\nnumprocs=2\r\n"
        "numprocs_start=1\r\nprocess_name=%(program_name)s_%(process_num)02d\r\n[group:all]\r\nprograms=w\r\n".encode()
    )
    return supervisor.Supervisor(site, str(tmp_path / "main.conf"))


def test_supervisors_programs_expand_as_it_expands_them(manager):
    found = [(slot.name, str(slot.launch.invocation), slot.respawns, slot.wanted) for slot in manager.slots]
    assert found == [
        ("all:w_01", "queue:work --queue=q1", False, True),
        ("all:w_02", "queue:work --queue=q2", False, True),
    ]


SPAWNED, SETTLED = "spawned: 'w_01' with pid 7", "success: w_01 entered RUNNING state"


@pytest.mark.parametrize(
    ("events", "state", "exits"),
    [
        ([], UNSEEN, {}),
        (["exited: w_01 (exit status 0; expected)"], RESPAWNING, {0: 0}),
        ([SPAWNED], RUNNING, {}),
        ([SPAWNED, "exited: w_01 (exit status 0; not expected)"], RESPAWNING, {7: 0}),
        ([SPAWNED, SETTLED, "exited: w_01 (exit status 0; expected)"], STOPPED, {7: 0}),
        ([SPAWNED, SETTLED, "exited: w_01 (terminated by SIGKILL; not expected)"], RESPAWNING, {7: -9}),
        ([SPAWNED, SETTLED, "stopped: w_01 (terminated by SIGTERM)"], STOPPED, {7: -15}),
        ([SPAWNED, "exited: w_01 (exit status 1; not expected)", "gave up: w_01 entered FATAL state"], GAVE_UP, {7: 1}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_supervisors_log_gives_the_state_among_any_other_lines(manager, events, state, exits, seed):
    dice = random.Random(seed)
    noise = ["spawned: 'w_011' with pid 9", "gave up: w_0 entered FATAL state", "reaped unknown pid 7", "\0\xff"]
    lines = [line for event in events for line in (*dice.sample(noise, 2), event)]
    manager.replay("".join(f"2027-01-02 03:04:05,678 INFO {line}\n" for line in lines))
    assert (manager.slots[0].state, manager.slots[0].exits) == (state, exits)


@pytest.mark.parametrize(
    ("span", "seconds"), [("100ms", 0.1), ("1min 30s", 90), ("1h", 3600), ("0", 0), ("infinity", float("inf"))]
)
def test_systemds_time_spans(span, seconds):
    assert systemd.seconds(span) == seconds


def horizon_process(pid, line):
    argv = ("php", "artisan", *line.split())
    return Worker(Process(pid, 1, argv, started=0), kinds.parse(argv), "new")


def record(supervisors, **fields):
    return Master(**{"name": "m", "pid": 5, "supervisors": supervisors, **fields})


@pytest.mark.parametrize(
    ("options", "records", "expected", "unready"),
    [
        ("--balance=simple", [record({"s": {"redis:a": 2, "redis:b": 2}})], {"s": 1, "s a": 2, "s b": 2}, {}),
        ("--balance=auto --min-processes=2", [record({"s": {"redis:a": 9}})], {"s": 1, "s a": 2}, {}),
        ("--balance=", [record({"s": {"redis:a,b": 3}, "t": {}})], {"s": 1, "s a,b": 3, "t": 1}, {}),
        (
            "--balance=simple --max-processes=23 --balance-cooldown=3",
            [record({"s": {"redis:a": 6, "redis:b": 12}})],
            {"s": 1, "s a": 11, "s b": 12},
            {},
        ),
        (
            "--balance=simple --max-processes=22 --balance-cooldown=60",
            [record({"s": {"redis:a": 11}})],
            {"s": 1, "s a": 11},
            {},
        ),
        ("", [record({"s": {}})], {"s": 1}, {6: WAIT}),
        ("", [record({})], {}, {5: FAIL}),
        ("", [record({"s": {"redis:a": 2}}, paused=True)], {}, {5: DOUBT}),
        ("", [record({"s": {"redis:a": 2}, "t": {}}, pauses={"s": True})], {"s": 1, "t": 1}, {6: DOUBT}),
        ("", [record({"s": {"redis:a": 2}}, pid=50)], {}, {5: WAIT}),
        ("", [record({"x": {}}, ours=False), record({"s": {"redis:a": 1}})], {"s": 1, "s a": 1}, {}),
    ],
)
def test_what_a_horizon_master_should_run(options, records, expected, unready):
    processes = [horizon_process(5, "horizon"), horizon_process(6, f"horizon:supervisor s redis {options}")]
    counts, doubts = horizon.expectations(processes, records, now=60)
    assert (counts, {pid: verdict for pid, (verdict, _) in doubts.items()}) == (expected, unready)


@pytest.mark.parametrize(
    ("argv", "respawner", "is_scheduler"),
    [
        (["PM2 v5.3.1: God Daemon (/home/ubuntu/.pm2)"], "PM2", False),
        (["/usr/bin/runsv", "worker"], "runsv", False),
        (
            ["sh", "-c", "('php' 'artisan' queue:work >'/dev/null' 2>&1 ; 'php' 'artisan' schedule:finish x) &"],
            "",
            True,
        ),
        (["/usr/sbin/CRON", "-f"], "", True),
        (["tmux", "new", "-s", "schedule"], "", False),
    ],
)
def test_what_else_starts_a_worker(argv, respawner, is_scheduler):
    parent = Process(2, 1, tuple(argv))
    assert (upkeep.respawner([parent]), upkeep.is_scheduler(parent)) == (respawner, is_scheduler)


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("cd /s/current; while :; do php artisan schedule:run & sleep 60; done", ["schedule:run"]),
        ("until false; do ./artisan app:tick; done; php artisan up", ["app:tick"]),
        ("while :; do cd /s/current && php artisan schedule:run; done", []),
        ("while :; do php /s/current/artisan schedule:run; done", []),
        ("for i in 1 2 3; do php artisan schedule:run; sleep 15; done", []),
        ("until mysqladmin ping; do sleep 1; done; php artisan schedule:run", []),
    ],
)
def test_what_a_shell_loop_runs_in_its_own_directory(script, commands):
    assert upkeep.commands_in_own_directory(Process(2, 1, ("sh", "-c", script))) == commands
