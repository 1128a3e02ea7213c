"""The kernel really runs out of memory, and kills."""

from lab import HORIZON, WORKER, wait_until
from tests.server.queue_tools import JOB, doctor, php

HUNGRY = "public function handle() { while (true) self::$kept[] = str_repeat('x', 20_000_000); }"


def go_live(project):
    project.write("app/Jobs/Hungry.php", JOB % ("Hungry", "", HUNGRY))
    project.commit("Add a job that takes all memory")
    project.run("deploy").expect(0)


def kills(machine):
    return int(machine.run("awk '/^oom_kill /{print $2}' /proc/vmstat").stdout)


def starve(machine, queue="default"):
    before = kills(machine)
    php(machine, rf"dispatch(new App\Jobs\Hungry)->onQueue('{queue}');")
    wait_until(lambda: kills(machine) > before, 300, "the kernel to kill")


def open_log(machine):
    machine.run("usermod -aG systemd-journal deploy")


def close_log(machine):
    machine.run("gpasswd -d deploy systemd-journal")


def state(machine, unit, name):
    return machine.run(f"systemctl show --value -p {name} {unit}").stdout.strip()


def test_units_are_killed_at_their_limit(machine, project, diagnosed):
    go_live(project)
    machine.systemd("plain", 1, f"{WORKER} --queue=plain", kind="plain", MemoryMax="200M")
    [worker] = machine.wait_for_workers(1)
    assert "oom-kill" not in doctor(project)

    machine.run("systemd-run --wait --unit=other -p MemoryMax=30M tail /dev/zero", check=False)
    assert kills(machine) == 1
    diagnosed("other-killed-log-closed")
    open_log(machine)
    diagnosed("other-killed")

    starve(machine, "plain")
    wait_until(lambda: state(machine, "plain", "NRestarts") == "1")
    machine.wait_for_workers(1)
    assert f"php (pid {worker.pid} of" in diagnosed("unit-killed")["oom-kill"]
    close_log(machine)
    diagnosed("unit-killed-log-closed")

    machine.systemd("queue-worker", 1, MemoryMax="200M")
    machine.wait_for_workers(2)
    starve(machine)
    wait_until(lambda: state(machine, "queue-worker@1", "NRestarts") == "1")
    machine.wait_for_workers(2)
    diagnosed("instance-killed-log-closed")


def test_the_host_runs_out_under_supervisor(machine, project, diagnosed):
    project.use_horizon(queue=["horizon"], maxProcesses=1)
    go_live(project)
    machine.supervisor()
    machine.wait_for_workers(2)
    starve(machine)
    # Debian's unit waits 50 s before it starts Supervisor again.
    wait_until(lambda: state(machine, "supervisor", "SubState") == "auto-restart", 120)
    found = diagnosed("supervisor-stopped-log-closed")
    assert "Supervisor is not running" in found["no-workers"]
    assert found["no-workers"].endswith("Run: sudo systemctl start supervisor.service\n")

    machine.wait_for_workers(2, timeout=180)
    diagnosed("supervisor-back-log-closed")
    open_log(machine)
    diagnosed("supervisor-back")

    # With the fix that it names, the next kill leaves Supervisor up. Horizon is the lab's stand-in.
    machine.write("/etc/systemd/system/supervisor.service.d/override.conf", "[Service]\nOOMPolicy=continue\n")
    machine.run("rm /etc/supervisor/conf.d/worker.conf; sync")
    machine.reboot()
    machine.supervisor("horizon", 1, HORIZON)
    supervisord, [worker] = state(machine, "supervisor", "MainPID"), machine.wait_for_workers(1, timeout=180)
    starve(machine, "horizon")
    assert f"(pid {worker.pid} of" in diagnosed("horizon-child-killed")["oom-kill"]
    assert state(machine, "supervisor", "MainPID") == supervisord
