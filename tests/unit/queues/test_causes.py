"""Hung workers, what could not be told, daemons, and what the team is told."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from deployer.client.queues import growth
from deployer.client.queues.announce import changes
from deployer.client.queues.findings import Diagnosis
from deployer.client.queues.growth import MemorySample, WorkerLife
from deployer.config.queues import Units
from deployer.protocol.queues.snapshot import Finding, MemoryKills, SlotKills
from tests.unit.queues.test_formats import plan
from tests.unit.queues.test_rules import found, site

EXPIRED, OLD = {"expired": 1, "expired_for": 61, "reserved": 1}, {"uptime": 999}
KILLED = SlotKills("w", killed=[7], own_count=None, slice_count=None)


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (site(worker=OLD, queue={**EXPIRED, "waiting": 5000}), ["error worker-hung"]),
        (site(worker=OLD, queue={**EXPIRED, "reserved": 2}), ["warning lost-jobs"]),
        (site(worker=OLD, queue={**EXPIRED, "paused": True}), ["warning queue-paused", "warning lost-jobs"]),
        (site(worker=OLD, queue=EXPIRED, app={"down": True}), ["error lost-jobs", "warning maintenance-mode"]),
        (site(worker={"stuck_for": 5}, queue={"waiting": 5000}), ["error worker-hung"]),
        (site(queue={"blocked_by": 7, "waiting": 5000}), ["error queue-blocked"]),
        (site(worker={"connection": "rdis"}), ["error store-unreadable"]),
        (site(app={"default": ""}), ["warning sync-driver"]),
        (site(app={"environment": "staging"}), []),
        (site(facts={"memory": MemoryKills(None, places=[KILLED])}), ["info oom-kill"]),
        (site(facts={"memory": MemoryKills(0, places=[KILLED])}), []),
        (site(facts={"memory": MemoryKills(None, places=[replace(KILLED, slice_count=0)])}), []),
    ],
)
def test_finding(snapshot, expected):
    assert found(snapshot) == expected


def test_a_queue_that_cannot_be_read_makes_no_job_look_quick():
    """Every job takes 1 s. Early on, the queue is unreadable for most of each."""
    samples = []
    for run in range(30):
        samples.append(MemorySample(2 * run, 0, {str(run): "Job"}))
        samples += [MemorySample(2 * run + 0.1, 0, {}, is_blind=True)] * (run < 10)
        samples.append(MemorySample(2 * run + 1, 0, {}))
    assert growth.slowing(WorkerLife("web1", "w", 1, samples)) == {}
    assert growth.slowing(WorkerLife("web1", "w", 1, [replace(one, is_blind=False) for one in samples]))


def test_growth_while_the_queue_cannot_be_read_is_blamed_on_no_job():
    samples = []
    for run in range(30):
        samples += [MemorySample(2 * run, run << 20, {str(run): "Job"}), MemorySample(2 * run + 1, run << 20, {}, True)]
    life = WorkerLife("web1", "w", 1, samples)
    assert growth.growth_of(life).verdict == "grows"
    assert growth.culprits([(life, growth.growth_of(life))]) == []


@pytest.mark.parametrize(
    "command", ["", "a | b", "a >log", "a\nb", "a 'b", "a ;b", "schedule:work", "php artisan horizon"]
)
def test_a_daemon_that_would_not_run_as_typed_is_refused(command):
    with pytest.raises(ValidationError):
        Units.model_validate({"daemons": [{"name": "x", "command": command}]})


def test_a_daemon_runs_on_its_roles_beside_the_pools():
    daemons = [
        {"name": "ws", "command": "reverb:start", "processes": 2},
        {"name": "o", "command": "o", "roles": ["web"]},
    ]
    names = ["worker@1", "worker@2", "ws@1", "ws@2"]
    assert plan(daemons=daemons).names == [f"example-com-{name}.service" for name in names]
    with pytest.raises(ValidationError, match="taken"):
        plan(daemons=[{"name": "worker", "command": "a"}])


def test_only_a_change_is_announced():
    backlog = Finding("backlog", "warning", "web1", "1,001 jobs wait.", "")
    labels, lines = changes(Diagnosis([backlog]), [])
    assert lines == ["New warning backlog on web1: 1,001 jobs wait."]
    later = [replace(backlog, message="1,002 jobs wait."), Finding("no-recycle", "info", "web1", "x", "")]
    assert changes(Diagnosis(later), labels) == (labels, [])
    unseen = Finding("host-unreachable", "error", "web1", "gone", "")
    assert changes(Diagnosis([unseen]), labels)[1][1] == "No longer seen: warning backlog on web1."
