"""Faults that containers cannot have: snapshots recorded by tests/kernel on a real kernel, then written edge cases."""

import json
import random
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from deployer.client.queues.rules import diagnose
from deployer.client.queues.rules.memory import WINDOW, Kill, kills_in, oom_kill
from deployer.config.queues import Doctor
from deployer.protocol.queues.snapshot import Evidence, FailedCount, Host, MemoryKills, SlotKills, Snapshot
from tests.kernel.recordings import EXPECTED, SNAPSHOTS, check
from tests.server.queue_tools import by_id


def recorded(name):
    """Early recordings have a failed count as a list, and leave out a failed job's timeout where it has none."""
    snapshot = json.loads((SNAPSHOTS / f"{name}.json").read_bytes())
    for failures in snapshot.get("failures", []):
        failures["newest"] = [FailedCount(*one) if isinstance(one, list) else one for one in failures.get("newest", [])]
        failures["recent"] = [{"timeout": None, **job} for job in failures.get("recent", [])]
    return TypeAdapter(Snapshot).validate_python(snapshot)


@pytest.mark.parametrize("name", EXPECTED)
def test_recorded_snapshot(name):
    check(by_id(diagnose(recorded(name), Doctor()).as_dict()["findings"]), *EXPECTED[name])


def severities(traces):
    return [finding.severity for finding in oom_kill(Host("web1", evidence=Evidence(memory=traces)))]


@pytest.mark.parametrize("name", ["unit-killed", "supervisor-back", "horizon-child-killed"])
def test_a_recorded_kill_is_forgotten_after_a_day(name):
    traces = recorded(name).hosts[0].evidence.memory
    assert "warning" in severities(replace(traces, uptime=WINDOW))
    assert severities(replace(traces, uptime=traces.uptime + WINDOW)) == []


def lines(kill, uptime=1000, prefix=""):
    constraint = "CONSTRAINT_MEMCG" if kill.at_limit else "CONSTRAINT_NONE"
    stamp = f"[{uptime - kill.age:12.6f}]{prefix}"
    context = f"oom-kill:constraint={constraint},task_memcg={kill.cgroup},task={kill.name},pid={kill.pid},uid=1"
    killed = f"Out of memory: Killed process {kill.pid} ({kill.name}) total-vm:9kB, anon-rss:8kB, UID:1"
    return [f"{stamp} {text}" for text in ([context, killed] if kill.cgroup else [killed])]


def logged(place, *kills, total=None, since=0):
    log = [f"[{since}.0]", *(line for kill in kills for line in lines(kill))]
    return MemoryKills(total or len(kills), 1000, log, [place])


UNIT = SlotKills("w.service", unit="w.service")
PROGRAM = SlotKills("w:w_00", unit="supervisor.service", killed=[7], others_killed=[8])
UNDER_SUPERVISOR = "/system.slice/supervisor.service"


@pytest.mark.parametrize(
    ("traces", "expected"),
    [
        (MemoryKills(places=[UNIT]), []),
        # Laravel ends a job that timed out with SIGKILL too.
        (MemoryKills(places=[PROGRAM]), []),
        (logged(PROGRAM, Kill(9, "mysqld", 1, "/system.slice/mysql.service")), ["info"]),
        (logged(PROGRAM, Kill(7, "java", 1, "/system.slice/pid-reused.service")), ["info"]),
        (logged(PROGRAM, Kill(8, "php", 1, UNDER_SUPERVISOR)), ["info"]),
        (logged(PROGRAM, Kill(9, "node", 1, UNDER_SUPERVISOR)), ["info"]),
        (logged(PROGRAM, Kill(7, "php", 1)), ["warning"]),
        (logged(UNIT, Kill(9, "php", 1)), ["info"]),
        (logged(UNIT, Kill(9, "ffmpeg", 1, "/system.slice/w.service")), ["warning"]),
        (logged(UNIT, Kill(9, "php", 1, "/system.slice/new.service")), ["info"]),
        # The log has lost its start, and a kill with it.
        (logged(replace(UNIT, own_count=1), total=1, since=900), ["warning"]),
        # systemd-oomd, which the kernel does not count.
        (MemoryKills(places=[replace(UNIT, result="oom-kill")]), ["warning"]),
        # A container has only its cgroups' counts.
        (MemoryKills(places=[replace(UNIT, slice_count=1, restarts=1)]), ["warning"]),
    ],
)
def test_written_traces(traces, expected):
    assert severities(traces) == expected


@pytest.mark.parametrize("seed", range(20))
def test_every_kill_in_a_log_is_read_back(seed):
    rng = random.Random(seed)
    kills = []
    for _ in range(rng.randrange(8)):
        name = "".join(rng.choices("php8.4 ()[],:é", k=rng.randint(1, 15)))
        cgroup = rng.choice(["", "/", r"/system.slice/system-a\x2db.slice/a-b@1.service"])
        kills.append(Kill(rng.randrange(1, 4), name, rng.randrange(1000), cgroup, bool(cgroup) and rng.random() < 0.5))
    prefix = rng.choice(["", " web1 kernel:"])
    assert kills_in([line for kill in kills for line in lines(kill, prefix=prefix)], 1000) == kills
