"""The lab itself: the other tests trust what it reports."""

import json
import re
import signal
import socket
import sys
import time

import pytest

from lab import CURRENT, HORIZON, WORKER, DelayProxy, Lab, LabError, Traffic, faults, wait_until
from lab.client import Running
from lab.container import cgroups
from lab.fork_server import PRELOADED
from lab.setups import SETUPS
from lab.system import call
from tests.server.checks import assert_all_on

QUICK_WORKER = WORKER.replace("--sleep=1", "--sleep=0.1")
PROBE = """
import atexit, os, signal, sys, time
from invoke import task

@task
def probe(context, end):
    atexit.register(print, "at exit")
    print(sorted(os.environ.items()), os.getcwd(), sys.argv, sys.path, os.listdir("/dev/fd"), repr(sys.stdin.read()))
    print(sys.stdout, os.getsid(0) == os.getpid(), list(map(signal.getsignal, range(1, 32))), flush=True)
    if end == "w":
        os.write(2, b"waiting")
        while True:
            time.sleep(0.01)
    sys.exit(int(end))
"""
IMPORT_EACH_FIRST = """
import importlib, os, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
ours = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("deployer")}
for name in ours:
    if not os.fork():
        importlib.import_module(name)
        os._exit(0)
    assert os.wait()[1] == 0, name
    print(name, flush=True)
"""


def ssh(project, script, start=False):
    launch = project.start if start else project.run
    return launch("-F", "ssh_config", "-o", "BatchMode=yes", "web1", script, program="ssh")


def test_a_release_serves_and_its_workers_are_seen(by_hand, project):
    server = by_hand
    assert (server.current(), server.get().release, server.get().version) == ("first", "first", "v1")
    assert server.infra.service("nginx").is_running
    assert ssh(project, "whoami; sudo -n true || echo no sudo").stdout == "deploy\nno sudo\n"
    server.allow_sudo()
    assert ssh(project, "sudo -n whoami").stdout == "root\n"

    server.supervisor(count=1, directory=None)
    server.systemd("template", count=1, user="root")
    server.systemd("plain", count=1, kind="plain")
    server.systemd("own", count=1, kind="user")
    server.spawn()
    workers = server.wait_for_workers(5, "first")
    assert sorted(worker.cwd for worker in workers) == ["/"] + 4 * ["/var/www/app/releases/first"]
    assert sorted(worker.user for worker in workers) == 4 * ["deploy"] + ["root"]

    version = project.change()
    project.release_by_hand(server, "second")
    assert (server.get().release, server.get().version) == ("second", version)
    assert {worker.release for worker in server.workers()} == {"first"}
    server.artisan("queue:restart")
    server.wait_for_workers(4, "second")
    assert server.wait_for_job(server.dispatch(0.1, "busy")).release == "second"

    server.reboot()
    assert server.get().release == "second"
    server.wait_for_workers(4, "second")


def test_the_checks_of_a_deploy_fail_without_workers_and_on_old_ones(by_hand, project):
    setup = SETUPS["systemd-template"]
    assert "2 workers on first" in setup.untruth(by_hand, "first")
    with pytest.raises(TimeoutError):
        assert_all_on(by_hand, "first", 2, timeout=0)

    setup.start(by_hand)
    assert_all_on(by_hand, "first", 2)
    assert setup.untruth(by_hand, "first") == ""
    with pytest.raises(TimeoutError):
        assert_all_on(by_hand, "first", 0, timeout=0)

    project.release_by_hand(by_hand, "second")
    assert "run other code" in setup.untruth(by_hand, "second")
    by_hand.spawn("php artisan schedule:work", directory=f"{by_hand.path}/releases/first")
    by_hand.run("systemctl restart worker@1 worker@2")
    wait_until(lambda: [one for one in by_hand.processes() if one.command == "schedule:work" and one.release])
    with pytest.raises(AssertionError, match="schedule:work"):
        assert_all_on(by_hand, "second", 2)


def test_traffic_finds_nothing_wrong_with_a_healthy_site(by_hand):
    by_hand.supervisor(command=QUICK_WORKER)
    with Traffic(by_hand) as traffic:
        wait_until(lambda: len(traffic.dispatched) > 2)
    assert traffic.problems == {}
    assert traffic.releases_seen == {"first"}
    assert sorted(run.id for run in traffic.runs) == sorted(traffic.dispatched)


def test_traffic_detects_failed_requests_and_lost_jobs(by_hand):
    with Traffic(by_hand, drain=0) as traffic:
        by_hand.run("systemctl stop php-fpm")
    assert any(failure.endswith("502") for failure in traffic.failed_requests)
    assert traffic.lost == traffic.dispatched != []


@pytest.mark.parametrize("interruption", ["CONT", "KILL"])
def test_traffic_detects_a_job_cut_short(by_hand, interruption):
    by_hand.spawn(QUICK_WORKER)
    with Traffic(by_hand, requests=0, jobs=0.001, job_seconds=600, drain=0) as traffic:
        run = by_hand.wait_for_job(traffic.dispatched[0], finished=False)
        wait_until(lambda: "nanosleep" in by_hand.read(f"/proc/{run.pid}/wchan"))
        by_hand.run(f"kill -{interruption} {run.pid}")
        if interruption == "CONT":
            assert by_hand.wait_for_job(run.id).actual < 600
    assert run.id in traffic.cut_short


def test_traffic_detects_a_job_run_twice(by_hand):
    by_hand.supervisor(command=QUICK_WORKER)
    with Traffic(by_hand, requests=0) as traffic:
        id = by_hand.dispatch(id=traffic.dispatched[0])
        wait_until(lambda: len(by_hand.jobs(id)) == 2)
    assert traffic.problems == {"run_twice": [id]}


def test_a_fleet_shares_stores_and_has_no_route_out(servers, project):
    first, second = servers(2)
    second.set_env(REDIS_HOST=first.address, **first.start_mariadb())
    for server in (first, second):
        project.release_by_hand(server, "first")
    first.supervisor(count=1)
    assert first.wait_for_job(second.dispatch()).host == "web1"
    assert '"count":1' in first.get("/notes").text
    assert '"count":2' in second.get("/notes").text
    assert first.run("ip route show default").stdout == ""


@pytest.mark.parametrize("web_server", ["use_apache", "use_document_root"])
def test_an_unresolved_root_keeps_serving_the_old_release(by_hand, web_server):
    getattr(by_hand, web_server)()
    for _ in range(8):
        assert by_hand.get().release == "first"
    by_hand.run(f"cp -a {CURRENT}/ {CURRENT}/../second; ln -sfn releases/second {CURRENT}")
    assert (by_hand.current(), by_hand.get().release) == ("second", "first")


def edit_live_release(server, project):
    """Copy what the last commit changed into the live release."""
    for path in project.git("diff", "--name-only", "HEAD^").splitlines():
        server.write(f"{CURRENT}/{path}", project.read(path), owner="deploy")
    server.run("systemctl reset-failed php-fpm; systemctl restart php-fpm")


@pytest.mark.parametrize(
    ("fault", "message"),
    [(faults.workers_crash, "crashed on purpose"), (faults.workers_die_on_second_poll, "died on purpose")],
)
def test_worker_faults_show_only_under_a_manager(by_hand, project, fault, message):
    fault(project)
    edit_live_release(by_hand, project)
    by_hand.artisan("queue:work --sleep=0.1 --max-time=1")
    assert by_hand.get().status == 200
    by_hand.systemd(count=1, command=QUICK_WORKER, Restart="no")
    wait_until(lambda: message in by_hand.run("journalctl -u worker@1").stdout)


def test_a_hung_worker_sleeps_outside_its_loop(by_hand, project):
    faults.workers_hang(project)
    edit_live_release(by_hand, project)
    by_hand.systemd(count=1)
    (worker,) = wait_until(by_hand.workers)
    wait_until(lambda: "nanosleep" in by_hand.read(f"/proc/{worker.pid}/wchan"))
    assert [worker.catches_sigcont for worker in by_hand.workers()] == [False]


def test_migration_and_boot_faults(by_hand, project):
    server = by_hand
    faults.add_column(project)
    edit_live_release(server, project)
    assert server.get("/notes").status == 500
    server.artisan("migrate --force")
    assert '"title":"new"' in server.get("/notes").text

    faults.drop_column(project)
    (migration,) = project.git("diff", "--name-only", "HEAD^", "database").splitlines()
    server.write(f"{CURRENT}/{migration}", project.read(migration))
    server.artisan("migrate --force")
    assert server.get("/notes").status == 500
    edit_live_release(server, project)
    assert server.get("/notes").status == 200

    faults.failing_migration(project)
    edit_live_release(server, project)
    with pytest.raises(LabError, match="failed on purpose"):
        server.artisan("migrate --force")

    faults.answers_500(project)
    edit_live_release(server, project)
    assert (server.get("/up").status, server.artisan("lab:release")) == (500, "first\n")

    faults.syntax_error(project)
    edit_live_release(server, project)
    with pytest.raises(LabError, match="syntax error"):
        server.artisan("lab:release")


@pytest.mark.parametrize("reset", [True, False])
def test_cutting_the_network_stops_only_ssh(server, project, reset):
    session = ssh(project, "echo in; until test -e /tmp/go; do sleep 0.05; done; echo out; touch /tmp/said", start=True)
    session.wait_for("in\n")
    server.cut_network(reset=reset)
    with pytest.raises(ConnectionRefusedError if reset else TimeoutError):
        socket.create_connection((server.address, 22), timeout=30 if reset else 0.3)
    assert server.get().status == 404
    if reset:
        assert session.wait().code == 255
    else:
        server.run("touch /tmp/go")
        wait_until(lambda: server.exists("/tmp/said"))
        assert session.running and "out" not in session.output
    server.restore_network()
    assert ssh(project, "true").code == 0


def test_a_server_is_not_quiet_while_a_detached_process_runs(server, project):
    ssh(project, "setsid -f sh -c 'until test -e /tmp/go; do sleep 0.05; done' </dev/null &>/dev/null").expect(0)
    with pytest.raises(TimeoutError):
        server.wait_until_quiet(timeout=0)
    server.run("touch /tmp/go")
    server.wait_until_quiet()


def test_accounts_and_names_can_be_varied(server, project):
    server.fpm_user("www-data")
    wait_until(lambda: server.run("pgrep -u www-data php-fpm", check=False).stdout)
    assert server.run("pgrep -u deploy php-fpm", check=False).stdout == ""
    server.allow_supervisorctl()
    server.supervisor(count=1, command="sleep 600", directory=None)
    wait_until(lambda: "worker_00" in server.run("supervisorctl status", user="deploy", check=False).stdout)
    server.set_hostname("web10")
    assert project.run("-F", "ssh_config", "root@web1", "whoami; hostname", program="ssh").stdout == "root\nweb10\n"


def test_a_limited_disk_fills(server):
    server.limit_disk(free_bytes=8192)
    assert "No space" in server.run("head -c 20000 /dev/zero >/var/www/big", check=False).stderr
    server.limit_disk(free_inodes=1)
    assert "No space" in server.run("touch /var/www/{a,b}", check=False).stderr
    server.limit_disk()
    server.run("head -c 20000 /dev/zero >/var/www/b; setfacl -m u:www-data:r /var/www/b")


def test_the_proxy_delays_and_counts(server, project):
    with DelayProxy(server.address, round_trip_ms=20) as proxy:
        project.connect_through("web1", proxy.address, proxy.port)
        start = time.monotonic()
        assert len(ssh(project, "head -c 100000 /dev/zero").stdout) == 100_000
        assert time.monotonic() - start > 5 * 0.020
    assert proxy.sent < 100_000 < proxy.received
    assert proxy.connections == 1 and proxy.round_trips >= 5


def test_the_servers_of_a_dead_owner_are_reclaimed(lab, project, pytestconfig):
    script = "import lab, time; kept = lab.Lab(); print(kept.boot().container.name, 'up', flush=True); time.sleep(600)"
    env = project.env | {"PYTHONPATH": str(pytestconfig.rootpath), "LAB_LARAVEL": str(lab.image.laravel)}
    owner = Running([sys.executable, "-c", script], project.path, env)
    try:
        owner.wait_for(" up")
        group = cgroups() / owner.output.split()[0]
        inode = group.stat().st_ino
    finally:
        owner.signal(signal.SIGKILL)
        owner.wait()
    Lab().close()

    def reclaimed():
        # Another test may have reused the name already.
        try:
            return group.stat().st_ino != inode
        except FileNotFoundError:
            return True

    wait_until(reclaimed)


def test_a_forked_command_cannot_be_told_from_a_started_one(project):
    project.write("tasks.py", PROBE)

    def observe(forked):
        commands = [Running(["invoke", "probe", end], project.path, project.env, forked) for end in "3wwe"]
        for command, number in zip(commands[1:], (signal.SIGINT, signal.SIGKILL), strict=False):
            command.wait_for("waiting")
            command.signal(number)
        return [(result.code, result.stdout, result.stderr[-30:]) for result in map(Running.wait, commands)]

    seen = observe(forked=True)
    assert seen == observe(forked=False)
    assert [code for code, _, _ in seen] == [3, 1, -signal.SIGKILL, 1]


def test_the_fork_server_hides_no_cycle_of_imports():
    assert len(call(sys.executable, "-c", IMPORT_EACH_FIRST, *PRELOADED).split()) > 50


def test_a_deploy_has_no_framework_to_compile(live, project):
    project.run("deploy").expect(3)
    assert live.run("find /var/cache -name '*.php.bin' -user deploy").stdout == ""


def horizon_record(server, kind):
    """The one master's or supervisor's record in Redis, or None."""
    script = f'redis-cli --json hgetall "lab_horizon:{kind}:$(redis-cli zrange lab_horizon:{kind}s 0 -1)"'
    return json.loads(server.run(script).stdout) or None


def start_horizon(server, project, *config, **supervisor):
    project.use_horizon(*config, **supervisor)
    project.release_by_hand(server, "first")
    server.supervisor("horizon", count=1, command=HORIZON)


# The Horizon tests hold the stand-in to the real thing: they pass on both (see LAB_APP in docs/contributing/lab.md).
def test_horizon_as_seen_from_outside(server, project):
    start_horizon(server, project, balance="simple", queue=["default", "mail"])
    workers = server.wait_for_workers(2, "first")
    master, supervisor = (p for p in sorted(server.processes(), key=lambda p: p.command) if p not in workers)
    name = horizon_record(server, "master")["name"]
    flags = "--backoff=0 --max-time=0 --max-jobs=0 --memory=128 --queue={} --sleep=1 --timeout=60 --tries=1 --rest=0"
    assert re.fullmatch(r"web1-\w{4}", name)
    assert supervisor.args.partition(" ")[2] == (
        f"artisan horizon:supervisor {name}:supervisor-1 redis --workers-name=default --balance=simple "
        "--max-processes=2 --min-processes=1 --nice=0 --balance-cooldown=3 --balance-max-shift=1 "
        f"--parent-id={master.pid} --auto-scaling-strategy=time {flags.format('default,mail')}"
    )
    assert sorted(worker.args.partition(" ")[2] for worker in workers) == [
        f"artisan horizon:work redis --name=default --supervisor={name}:supervisor-1 {flags.format(queue)}"
        for queue in ("default", "mail")
    ]
    assert [supervisor.parent, *(worker.parent for worker in workers)] == [master.pid, supervisor.pid, supervisor.pid]
    assert {(p.cwd, p.catches_sigcont) for p in server.processes()} == {("/var/www/app/releases/first", True)}
    assert horizon_record(server, "master") == {
        "name": name,
        "pid": str(master.pid),
        "status": "running",
        "environment": "production",
        "supervisors": f'["{name}:supervisor-1"]',
    }
    record = horizon_record(server, "supervisor")
    assert json.loads(record.pop("options")) == {
        **dict.fromkeys(["backoff", "maxTime", "maxJobs", "nice", "rest"], "0"),
        **dict.fromkeys(["minProcesses", "maxTries", "sleep", "balanceMaxShift"], "1"),
        "name": f"{name}:supervisor-1",
        "connection": "redis",
        "queue": "default,mail",
        "balance": "simple",
        "maxProcesses": "2",
        "memory": "128",
        "timeout": "60",
        "balanceCooldown": "3",
        "force": False,
        "workersName": "default",
        "parentId": str(master.pid),
        "autoScalingStrategy": None,
    }
    assert record == {
        "name": f"{name}:supervisor-1",
        "master": name,
        "pid": str(supervisor.pid),
        "status": "running",
        "processes": '{"redis:default":1,"redis:mail":1}',
    }
    assert server.wait_for_job(server.dispatch(queue="mail")).complete

    for command, status in (("pause", "paused"), ("continue", "running")):
        server.artisan(f"horizon:{command}")
        wait_until(lambda status=status: horizon_record(server, "supervisor")["status"] == status)

    server.run(f"cp -a {CURRENT}/ {CURRENT}/../second; ln -sfn releases/second {CURRENT}")
    server.artisan("config:cache")
    server.artisan("queue:restart")
    wait_until(lambda: not {w.pid for w in workers} & {w.pid for w in server.workers()})
    server.wait_for_workers(2, "first")
    server.artisan("horizon:terminate")
    server.wait_for_workers(2, "second")
    assert {process.release for process in server.processes()} == {"second"}


def test_horizon_scales_and_fast_termination_leaves_busy_workers_behind(server, project):
    start_horizon(server, project, {"fast_termination": True}, balance="auto", balanceCooldown=1)
    wait_until(server.workers)
    wait_until(lambda: horizon_record(server, "supervisor")["processes"] == '{"redis:default":1}')
    jobs = [server.dispatch(mode="hold") for _ in range(3)]
    wait_until(lambda: len(server.jobs()) == 2)
    busy = {run.pid for run in server.jobs()}
    server.artisan("horizon:terminate")
    assert server.wait_for_job(jobs[2], finished=False).pid not in busy
    assert [worker.parent for worker in server.workers() if worker.pid in busy] == [1, 1]
    server.let_go()
    assert all(server.wait_for_job(job).complete for job in jobs)
