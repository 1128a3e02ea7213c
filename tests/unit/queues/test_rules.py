"""The rules on written snapshots: their edges."""

import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from deployer.client.queues.overview import status_of
from deployer.client.queues.rules import diagnose
from deployer.config.queues import Doctor, FindingId
from deployer.protocol.failure import Problem
from deployer.protocol.queues.snapshot import (
    App,
    Evidence,
    Host,
    Job,
    Lock,
    Queue,
    Slot,
    Snapshot,
    Store,
    Worker,
)

ROOT = Path(__file__).parents[3]
REDIS = Store("redis", "shared", retry_after=90)
APP = App("redis", {"redis": REDIS, "long": replace(REDIS, retry_after=900)}, Store("database", "failed"), REDIS)
WORKER = Worker("w", pid=1, slot="w", takes_jobs=True, connection="redis", queues=["default"], recycles=True, uptime=9)
SLOT = Slot("w", "Supervisor", "w.conf", stop_timeout=90)
QUEUE = Queue("web1", "shared", "redis", "default", delayed=0, overdue=0, reserved=0, running=[])
UNIQUE, OVERLAP = r"laravel_unique_job:App\Sync:7", r"laravel-queue-overlap:App\Sync:7"


def site(worker=(), slot=(), queue=(), app=(), facts=(), others=(), **more):
    known = Evidence(slots=[replace(SLOT, **dict(slot))], **dict(facts))
    host = Host("web1", app=replace(APP, **dict(app)), workers=[replace(WORKER, **dict(worker))], evidence=known)
    return Snapshot([host, *others], [replace(QUEUE, **dict(queue))], **more)


def found(snapshot, **settings):
    return [f"{finding.severity} {finding.id}" for finding in diagnose(snapshot, Doctor(**settings)).findings]


def locked(key, **queue):
    return site(queue=queue, locks=[Lock("web1", key)])


CASES = [
    (site(), []),
    (site(worker={"timeout": 89}), []),
    (site(worker={"timeout": 90}), ["error timeout-order"]),
    (site(worker={"timeout": 0}), ["error timeout-order"]),
    (site(worker={"connection": "long", "timeout": 90}, queue={"waiting": 1}), []),
    (site(queue={"name": "mail", "waiting": 1}), ["error queue-unserved"]),
    (site(queue={"store": "another", "waiting": 1}), ["error queue-unserved"]),
    (site(queue={"name": "mail", "waiting": 1}, all_hosts=False), ["warning queue-unserved"]),
    (site(queue={"waiting": 1000, "oldest_wait": 300}), []),
    (site(queue={"waiting": 1001}), ["warning backlog"]),
    (site(queue={"waiting": 1, "oldest_wait": 301}), ["warning backlog"]),
    (site(queue={"paused": True}), ["warning queue-paused"]),
    (site(app={"down_error": "refused"}), ["error store-unreadable"]),
    (site(app={"horizon_error": "refused"}), ["error store-unreadable"]),
    (site(queue={"overdue": 1, "overdue_for": 5}), []),
    (site(queue={"overdue": 1, "overdue_for": 61}), ["error overdue-jobs"]),
    (site(queue={"overdue": 1, "overdue_for": 61, "reserved": 1}), ["warning overdue-jobs"]),
    (site(queue={"expired": 1, "expired_for": 61, "reserved": 1}), ["error lost-jobs"]),
    (site(app={"cache_driver": "file", "cache_in_release": True}), ["warning cache-unshared"]),
    (site(app={"connections": {"redis": REDIS, "unused": Store("redis", error="refused")}}), []),
    (site(facts={"env_age": 20, "config_age": 10}), []),
    (site(facts={"env_age": 5}), ["warning stale-config"]),
    (site(worker={"state": "draining"}), ["info stale-worker"]),
    (site(slot={"exits": ["exit status 0"] * 10, "max_time": 60}), []),
    (site(slot={"exits": ["exit status 0"] * 40, "max_time": 60}), ["warning restart-rate"]),
    (site(slot={"exits": ["exit status 0"] * 40, "leaves_at_will": True}), []),
    (site(slot={"exits": ["exit status 1"] * 40, "leaves_at_will": True}), ["warning restart-rate"]),
    (site(slot={"exits": ["exit status 0"] * 8}, facts={"switch_ages": [1] * 8}), []),
    (site(slot={"manager": "systemd", "start_limit": (5, 10), "respawn_delay": 0.1}), []),
    (site(slot={"manager": "systemd"}), ["info start-limit"]),
    (locked(UNIQUE), ["warning stuck-lock"]),
    (locked(UNIQUE, waiting=1, queued=[Job("App\\Other")]), ["warning stuck-lock"]),
    (locked(UNIQUE, waiting=1, queued=[Job("Its own name", "App\\Sync")]), []),
    (locked(UNIQUE, waiting=2, queued=[Job("App\\Other")]), []),
    (locked("laravel_unique_job:0123abcd:7", waiting=1, queued=[Job("App\\Other")]), []),
    (locked(OVERLAP, waiting=1, queued=[Job("App\\Sync")]), ["warning stuck-lock"]),
    (locked(OVERLAP, reserved=1, running=[Job("App\\Sync")]), []),
    (site(locks=[Lock("web1", UNIQUE)], others=[Host("b", problem=Problem("gone"))]), ["error host-unreachable"]),
]


@pytest.mark.parametrize(("snapshot", "expected"), CASES)
def test_rule(snapshot, expected):
    assert found(snapshot) == expected


def test_an_ignored_id_is_left_out():
    assert found(site(worker={"timeout": 90}), ignore=["timeout-order"]) == []


@pytest.mark.parametrize(("clock", "expected"), [((29.9, 30.1), ["warning clock-drift"]), ((-0.1, 9), [])])
def test_clock_drift_in_a_written_snapshot(clock, expected):
    """The second case is a slow answer, which proves nothing."""
    hosts = [Host("a", False, app=APP, clock=(-0.1, 0.1)), Host("b", False, app=APP, clock=clock)]
    assert found(Snapshot(hosts)) == expected


@pytest.mark.parametrize(
    ("outputs", "running", "expected"),
    [
        ([None, None], [], [(False, None), (False, None)]),
        ([None, None], ["A"], [(None, None), (None, None)]),
        ([None, None], ["A", "A"], [(True, "A"), (True, "A")]),
        ([None, None], ["A", "B"], [(True, None), (True, None)]),
        (["2027 A ... RUNNING", None], ["A", "B"], [(True, "A"), (True, "B")]),
        (["[2027][id] Processing: A", None], ["A"], [(True, "A"), (False, None)]),
        (["2027 A ... RUNNING", None], [], [(False, None), (False, None)]),
    ],
)
def test_a_current_job_is_named_only_when_it_is_known(outputs, running, expected):
    workers = [replace(WORKER, last_output=output or "") for output in outputs]
    snapshot = Snapshot([Host("web1", app=APP, workers=workers)], [replace(QUEUE, running=list(map(Job, running)))])
    assert [(worker.busy, worker.job) for worker in status_of(snapshot).hosts[0].workers] == expected


def test_the_rules_the_settings_and_the_manual_know_the_same_ids():
    sources = [*(ROOT / "deployer/client/queues").rglob("*.py"), ROOT / "deployer/agent/processes/refusals.py"]
    sources.append(ROOT / "deployer/agent/queues/evidence.py")
    calls = [node for path in sources for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)]
    made = [call.args[0] for call in calls if getattr(call.func, "id", "") in ("Finding", "Refusal") and call.args]
    in_rules = {first.value for first in made if isinstance(first, ast.Constant)}
    in_manual = re.findall(r"^### (.+)$", (ROOT / "docs/reference/findings.md").read_text(), re.MULTILINE)
    assert in_rules == set(get_args(FindingId))
    assert sorted(in_manual) == sorted(in_rules)


def test_a_worker_is_not_called_idle_while_a_reserved_job_is_unread():
    outputs = ["2027 A ... RUNNING", "2027 A ... DONE", ""]
    workers = [replace(WORKER, last_output=output) for output in outputs]
    snapshot = Snapshot([Host("web1", app=APP, workers=workers)], [replace(QUEUE, reserved=2, running=[Job("A")])])
    assert [worker.busy for worker in status_of(snapshot).hosts[0].workers] == [True, False, None]
