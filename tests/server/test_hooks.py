import re
import signal

import pytest

from lab import CURRENT, SITE, faults, wait_until
from tests.server.checks import assert_all_on

LOG = "/var/lib/lab/hooks"
FLOOD_MB = 300
STEPS = ["check", "upload", "build", "migrate", "switch", "health", "restart", "verify", "prune"]


def remote(words, **hook):
    return {"run": f'echo "{words}" >> {LOG}', **hook}


def local(words, **hook):
    return {"run": f'echo "{words}" >> ../hooks', "local": True, **hook}


def logged(server):
    return server.run(f"cat {LOG}; rm -f {LOG}", check=False).stdout.splitlines()


def logged_here(project):
    file = project.path.parent / "hooks"
    lines = file.read_text().splitlines()
    file.unlink()
    return lines


def test_hooks_run_around_every_step_in_order_and_in_the_right_release(live, project):
    old = live.current()
    live.supervisor()
    live.wait_for_workers(2, old)
    moments = [(moment, step) for step in STEPS for moment in ("before", "after")]
    hooks = [remote(f"{moment} {step} $(basename $(pwd -P))", **{moment: step}) for moment, step in moments]
    hooks += [local(f"{moment} {step}", **{moment: step}) for moment, step in moments]
    hooks += [remote("$DEPLOY_ACTION $DEPLOY_PREVIOUS $DEPLOY_RELEASE $DEPLOY_HOST $DEPLOY_PATH $PHP", after="prune")]
    project.configure({"hooks": [*hooks, remote("failed", on="failure"), local("failed", on="failure")]})
    faults.add_column(project)

    new = project.run("deploy", "--json").expect(0).json["release"]

    expected = [f"{moment} {step} {old if index < 3 else new}" for index, (moment, step) in enumerate(moments)]
    assert logged(live) == [*expected, f"deploy {old} {new} web1 {SITE} /usr/bin/php"]
    assert logged_here(project) == [f"{moment} {step}" for moment, step in moments]


def test_a_failing_hook_stops_the_deploy_before_the_switch(live, project):
    old = live.current()
    failing = [
        ({"run": "false; echo carried on"}, "exit code 1"),
        ({"run": "false | cat", "local": True}, "exit code 1"),
        ({"run": "echo $NOT_SET", "local": True}, "NOT_SET: unbound variable"),
        ({"run": "sleep 987 & wait", "timeout": 0.5}, "was stopped after 0.5 s"),
        ({"run": "sleep 987 & echo $! > ../pid; wait", "timeout": 1, "local": True}, "was stopped after 1 s"),
    ]
    for hook, words in failing:
        told = [remote("$DEPLOY_ERROR", on="failure"), local("$DEPLOY_OUTCOME", on="failure")]
        project.configure({"hooks": [{"after": "check", **hook}, *told]})
        output = project.run("deploy").expect(1).output
        assert words in output and "| carried on" not in output
        assert "after check (hooks[0])" in logged(live)[0]
        assert logged_here(project) == ["aborted"]
    assert (live.current(), live.releases()) == (old, [old])
    assert "987" not in live.run("ps -eo args").stdout
    pid = (project.path.parent / "pid").read_text().strip()
    wait_until(lambda: not is_running(pid), what="the local hook's child to end")


def is_running(pid):
    try:
        with open(f"/proc/{pid}/cmdline") as file:
            return "987" in file.read()
    except OSError:
        return False


def test_a_hook_can_cause_a_rollback_but_never_stop_one(live, project):
    old = live.current()
    live.supervisor()
    live.wait_for_workers(2, old)
    switched = remote("$DEPLOY_ACTION $DEPLOY_PREVIOUS $DEPLOY_RELEASE", after="switch")
    failed = remote("failed $DEPLOY_RELEASE in $(basename $(pwd -P))", on="failure")
    broken = [{"run": "exit 7", "after": "restart"}, {"run": "exit 8", "on": "failure", "local": True}]
    project.configure({"hooks": [switched, *broken, failed]})
    new = project.run("deploy", "--json").expect(2).json["release"]
    assert logged(live) == [f"deploy {old} {new}", f"rollback {new} {old}", f"failed {new} in {old}"]
    assert_all_on(live, old, 2)

    project.configure({"hooks": [{"run": "exit 7", "after": "prune"}]})
    assert "Could not run a hook" in project.run("deploy").expect(0).output
    project.configure({"hooks": [{"run": "exit 7", moment: "switch"} for moment in ("before", "after")]})
    assert "Could not run a hook" in project.run("rollback").expect(0).output
    assert_all_on(live, old, 2)


@pytest.mark.parametrize("waves", [[], ["--batch=1"]], ids=["together", "rolling"])
def test_roles_once_and_local_hooks_in_a_fleet(servers, project, waves):
    jobs, web = servers(2)
    hosts = [{"ssh": "web1", "roles": ["worker"]}, {"ssh": "web2", "roles": ["web"]}]
    hooks = [
        remote("all", after="build"),
        remote("once", after="build", once=True),
        remote("web", after="switch", roles=["web"]),
        remote("health once", after="health", once=True),
        *(local(f"{moment} {step}", **{moment: step}) for step in STEPS[3:6] for moment in ("before", "after")),
    ]
    # The host that migrates must wait for another host's backup.
    backup = {"run": f"sleep 1; date +%s.%N > {LOG}-backup", "before": "migrate", "roles": ["web"]}
    project.migration("note_the_time", f"file_put_contents('{LOG}-migrated', microtime(true));")
    project.configure({"hosts": hosts, "workers": {"mode": "none"}, "hooks": [*hooks, backup]})

    project.run("deploy", *waves, timeout=120).expect(0)

    assert (logged(jobs), logged(web)) == (["all", "once"], ["all", "web", "health once"])
    assert logged_here(project) == [f"{moment} {step}" for step in STEPS[3:6] for moment in ("before", "after")]
    assert float(web.read(f"{LOG}-backup")) < float(jobs.read(f"{LOG}-migrated"))
    assert jobs.exists(CURRENT) and jobs.current() == web.current()


def test_a_slow_hook_on_the_way_back_does_not_let_systemd_give_up(live, project):
    old = live.current()
    live.systemd(count=1)
    live.wait_for_workers(1, old)
    # It lasts until systemd has given up, or has a worker on the old release again.
    is_back = f'[ "$(readlink /proc/$(systemctl show -P MainPID worker@1)/cwd)" = {SITE}/releases/{old} ]'
    slow = f"until systemctl -q is-failed worker@1 || {is_back}; do sleep 0.1; done"
    live_one = f"$(basename $(readlink {CURRENT}))"
    hooks = [remote(f"{moment} $DEPLOY_ACTION {live_one}", **{moment: "switch"}) for moment in ("before", "after")]
    project.configure({"hooks": [{"before": "switch", "run": slow}, *hooks]})
    faults.workers_crash(project)

    project.run("deploy").expect(2)

    assert_all_on(live, old, 1)
    assert logged(live)[2:] == [f"before rollback {old}", f"after rollback {old}"]

    # While the workers are still on the old release, there is no hurry.
    project.revert()
    faults.answers_500(project)
    new = project.run("deploy", "--json").expect(2).json["release"]
    assert logged(live)[2:] == [f"before rollback {new}", f"after rollback {old}"]


def test_endless_output_costs_little_memory_and_disk(live, project):
    flood = f"yes {'x' * 999} | head -c {FLOOD_MB}M || true; echo"
    peak = "grep VmHWM /proc/$PPID/status"  # The kernel's word on the agent, or on the client.
    spooled = "find -L /proc/$PPID/fd /proc/$$/fd -maxdepth 1 -type f -size +10M"
    hooks = [
        {"before": "switch", "run": f"{flood}; {spooled}; {peak}"},
        {"before": "switch", "run": f"{flood}; {spooled}; {peak}", "local": True},
        {"before": "switch", "run": peak},
        {"before": "switch", "run": f"{peak}; echo the last words; false", "local": True},
    ]
    project.configure({"workers": {"mode": "none"}, "hooks": hooks})
    noise = f"for ($n = 0; $n < {FLOOD_MB}; $n++) echo str_repeat('x', 1 << 20);"
    faults.on_boot(project, f"if ($_SERVER['argv'] === ['artisan'] && ! defined('LOUD') && define('LOUD', 1)) {noise}")

    assert "| the last words" in project.run("deploy").expect(1).output

    [log] = project.path.parent.glob("state/*/*deploy.log")
    peaks = [int(kilobytes) >> 10 for kilobytes in re.findall(r"VmHWM:\s*(\d+)", log.read_text())[:4]]
    assert len(peaks) == 4 and max(peaks) < FLOOD_MB / 2
    assert log.stat().st_size < 2 << 20 and "| /proc/" not in log.read_text()

    measured = project.run("-f", "%M", "invoke", "run", f"{flood}; echo end", "--json", program="time").expect(0)
    assert measured.json["hosts"][0]["stdout"].endswith("x\nend\n")
    assert int(measured.stderr) >> 10 < FLOOD_MB / 2


def test_ctrl_c_in_a_failure_hook_keeps_the_report_and_its_exit_code(live, project):
    hooks = [{"after": "switch", "run": '[ "$DEPLOY_RELEASE" = "$(cat /tmp/bad)" ] && exit 1 || true'}]
    hooks += [{"after": "check", "run": "echo $DEPLOY_RELEASE >/tmp/bad"}]
    hooks += [{"on": "failure", "local": True, "run": "touch ../began; sleep 987"}]
    project.configure({"workers": {"mode": "none"}, "hooks": hooks})
    client = project.start("deploy", "--json")
    wait_until((project.path.parent / "began").exists)
    client.signal(signal.SIGINT)
    assert client.wait().expect(2).json["outcome"] == "rolled_back"
