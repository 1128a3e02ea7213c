"""The scheduler's decisions as tables: its findings, where `units` puts it, and when it may be restarted."""

import random
from dataclasses import replace

import pytest

from deployer.agent.processes import kinds
from deployer.agent.processes.census import Observation, Worker
from deployer.agent.processes.judge import WAIT
from deployer.agent.processes.procfs import Process
from deployer.agent.processes.schedule import Move, Way, next_move
from deployer.agent.queues import starters
from deployer.agent.site.paths import Site
from deployer.client.queues.rules.scheduler import minutes_of
from deployer.client.queues.unit_scheduler import place
from deployer.protocol.queues.schedule import Run, Schedule, Scheduler, Starter, Task, TaskFailure
from deployer.protocol.queues.snapshot import Evidence, Host, Snapshot, Store
from deployer.protocol.queues.units import SchedulerFacts
from tests.unit.queues.test_rules import APP, found

TASK, CRON = Task("key", "mail:send"), Starter("cron", "/etc/cron.d/app", "site", age=9000)
ONCE, HOURLY = replace(TASK, on_one_server=True), replace(TASK, expression="0 * * * *")


def runs(*minutes_ago, release="B"):
    return [Run(60 * ago + 5, 1000 - ago, release) for ago in minutes_ago]


def host(name="web1", tasks=(TASK,), schedule=(), app=APP, **seen):
    usual = {"runs": runs(0, 1, 2, 3), "starters": [CRON], "recorded_for": 9000}
    scheduler = Scheduler(schedule=Schedule(list(tasks), **dict(schedule)), **usual | seen)
    return Host(name, False, "B", app=app, scheduler=scheduler, evidence=Evidence(switch_ages=[9000]))


def cron(**changes):
    return [replace(CRON, **changes)]


IDLE = {"runs": [], "starters": []}
OWN_REDIS = replace(APP, locks=Store("redis", "its own"))
CASES = {
    "healthy": ([host()], []),
    "no tasks": ([host(tasks=[], **IDLE)], []),
    "nothing runs it": ([host(**IDLE)], ["error no-scheduler"]),
    "a crontab may be hidden": ([host(recorded_for=None, **IDLE)], ["warning no-scheduler"]),
    "root sees them all": ([host(recorded_for=None, sees_all_crontabs=True, **IDLE)], ["error no-scheduler"]),
    "a hidden crontab runs it": ([host(starters=[])], []),
    "run once by hand": ([host(starters=[], runs=runs(0))], ["warning no-scheduler"]),
    "another host runs it": ([host(**IDLE), host("web2")], []),
    "stalled": ([host(runs=runs(3, 4))], ["error scheduler-stopped"]),
    "just installed": ([host(runs=[], starters=cron(age=100))], []),
    "not recorded": ([host(runs=[], recorded_for=None)], []),
    "flawed": ([host(runs=[], starters=cron(flaw="cron is not running"))], ["error scheduler-stopped"]),
    "runs despite a flaw": ([host(starters=cron(flaw="cron is not running"))], []),
    "pinned": ([host(starters=cron(pinned_to="A"))], ["error scheduler-pinned"]),
    "a loop in an old release": ([host(starters=[], runs=runs(0, 1, release="A"))], ["error scheduler-pinned"]),
    "every 5 minutes": ([host(starters=cron(times="*/5 * * * *"), runs=runs(4, 9))], ["error scheduler-gaps"]),
    "which is enough": ([host(tasks=[HOURLY], starters=cron(times="*/5 * * * *"), runs=runs(4, 9, 14))], []),
    "one reboot": ([host(runs=runs(0, 1, 5, 6))], []),
    "skips": ([host(runs=runs(0, 1, 3, 5))], ["warning scheduler-gaps"]),
    "two lines": ([host(starters=[CRON, CRON])], ["error scheduler-twice"]),
    "a hidden second": ([host(runs=runs(0, 0, 1, 1))], ["error scheduler-twice"]),
    "one more by hand": ([host(runs=runs(0, 0, 1, 2))], []),
    "two hosts": ([host(), host("web2")], ["warning scheduler-twice"]),
    "onOneServer": ([host(tasks=[ONCE]), host("web2", [ONCE])], []),
    "on two Redis": ([host(tasks=[ONCE]), host("web2", [ONCE], app=OWN_REDIS)], ["error scheduler-twice"]),
    "on files": ([host(name, [ONCE], {"lock_driver": "file"}) for name in "ab"], ["error scheduler-twice"]),
    "locked": ([host(orphaned_locks=["key"])], ["error task-locked"]),
    "running elsewhere": ([host(orphaned_locks=["key"], **IDLE), host("web2")], []),
    "paused": ([host(schedule={"is_paused": True})], ["warning scheduler-paused"]),
    "throws": ([host(tasks=[], schedule={"error": "LogicException"})], ["error schedule-broken"]),
    "failed": ([host(failures=[TaskFailure("key", 9, 1)])], ["warning task-failing"]),
    "failed, and removed": ([host(failures=[TaskFailure("old", 9, 1)])], []),
    "killed": (
        [host(tasks=[replace(TASK, in_background=True)], starters=cron(kills_background=True))],
        ["error task-failing"],
    ),
    "not here": ([host(tasks=[replace(TASK, runs_here=False, is_defined=False)], **IDLE)], ["info task-excluded"]),
}


@pytest.mark.parametrize("name", CASES)
def test_finding(name):
    hosts, expected = CASES[name]
    assert found(Snapshot(hosts)) == expected


def test_any_list_of_minutes_is_read_as_cron_reads_it():
    chance = random.Random(3)
    for _ in range(300):
        first, last = sorted(chance.choices(range(60), k=2))
        step = chance.randint(1, 30)
        forms = {
            f"{first}": [first],
            f"{first:02}-{last}": range(first, last + 1),
            f"{first}-{last}/{step}": range(first, last + 1, step),
            f"*/{step}": range(0, 60, step),
        }
        chosen = chance.sample(sorted(forms), 2)
        assert minutes_of(f"{','.join(chosen)} * * * *") == {minute for form in chosen for minute in forms[form]}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("* * * * * cd {site}/current && php artisan schedule:run >> /dev/null 2>&1", ("* * * * *", "")),
        ("*/1\t*  * * *\tphp8.3 '{site}/current/artisan' schedule:run", ("* * * * *", "")),
        ("@hourly php {site}/releases/A/artisan schedule:run", ("@hourly", "A")),
        ("* * * * * php {tmp}/alias/artisan schedule:run", ("* * * * *", "")),
        ("* * * * * {tmp}/run.sh", ("* * * * *", "")),
        ("* * * * * cd ~/site/current; php artisan schedule:run", ("* * * * *", "")),
        ("* * * * * php site/current/artisan schedule:run", ("* * * * *", "")),
        ("# * * * * * php {site}/current/artisan schedule:run", None),
        ("* * * * * php {site}/current/artisan inspire # not schedule:run", None),
        ("* * * * * php {site}2/current/artisan schedule:run >>{site}/current/storage/log", None),
    ],
)
def test_cron_lines_as_people_write_them(tmp_path, monkeypatch, line, expected):
    site = tmp_path / "site"
    (site / "releases/A").mkdir(parents=True)
    (site / "current").symlink_to("releases/A")
    (tmp_path / "alias").symlink_to("site/current")
    (tmp_path / "run.sh").write_text(f"#!/bin/sh\ncd {site}/current\nphp artisan schedule:run\n")
    monkeypatch.setattr(starters, "_home", lambda _: str(tmp_path))
    crontab = {"/var/spool/cron/crontabs/site": f"MAILTO=a\n{line.format(site=site, tmp=tmp_path)}\n"}
    seen = starters.find(Site(str(site)), Observation(0, [], [], {}), crontab)
    assert [(one.times, one.pinned_to) for one in seen] == ([expected] if expected else [])


NONE, OURS = SchedulerFacts(Scheduler()), SchedulerFacts(Scheduler(starters=[CRON]), "cron")
CLOSED = SchedulerFacts(Scheduler(), cron_runs=True)


@pytest.mark.parametrize(
    ("wanted", "second", "has_all_hosts", "expected"),
    [
        ("auto", NONE, True, ["a"]),
        ("auto", NONE, False, []),
        ("auto", OURS, True, ["b"]),
        ("auto", OURS, False, ["b"]),
        ("none", OURS, True, []),
        ("timer", SchedulerFacts(Scheduler(starters=cron(flaw="cron is not running"))), True, []),
        ("auto", SchedulerFacts(Scheduler(runs=runs(0, 1))), True, []),
        ("auto", SchedulerFacts(Scheduler(runs=runs(5, 6))), True, ["a"]),
        ("auto", CLOSED, True, []),
        ("cron", CLOSED, True, ["a"]),
        ("auto", SchedulerFacts(Scheduler(sees_all_crontabs=True), cron_runs=True), True, ["a"]),
    ],
)
def test_units_never_adds_a_second(wanted, second, has_all_hosts, expected):
    assert place(wanted, {"a": NONE, "b": second}, "a", has_all_hosts, installs=True).hosts == expected


def test_units_prints_a_scheduler_that_it_would_not_install_with_what_to_check():
    placed = place("auto", {"a": CLOSED}, "a", True, installs=False)
    assert placed.hosts == ["a"] and "a may have one in a crontab that only root can read" in placed.note


@pytest.mark.parametrize("respawn_delay", [0, 0.1, 5, 30])
def test_a_restart_at_any_moment_is_over_before_the_next_minute_and_after_the_last(respawn_delay):
    moments = [6000 + tenth / 10 for tenth in range(600)]
    allowed = [now for now in moments if next_move(now, respawn_delay, has_tasks=False) is Move.TERMINATE]
    # It starts a run whenever it is up in second 0, and may take 9 s to boot.
    assert len(allowed) > 100 and all(now > 6001 and now + respawn_delay + 9 < 6060 for now in allowed)
    assert Move.TERMINATE not in {next_move(now, respawn_delay, has_tasks=True) for now in moments}


def test_the_wait_for_the_right_second_outlasts_a_short_drain_timeout_and_then_ends(monkeypatch):
    argv = ("php", "artisan", "schedule:work")
    worker, way = Worker(Process(7, 1, argv), kinds.parse(argv), "A"), Way(None, "B")
    monkeypatch.setattr("time.time", lambda: 6055)
    assert way.press([worker], Observation(6055, [worker], [], {})) == {7: Move.WAIT.value}
    assert way.verdicts([worker], Observation(6061, [worker], [], {})) == {7: (WAIT, Move.WAIT.value)}
    assert way.verdicts([worker], Observation(6200, [worker], [], {})) == {}
