"""Payloads in; unit files, metrics and sparklines out."""

import io
import json
import random
import re

import pytest
from pydantic import ValidationError

from deployer.agent.queues import payloads
from deployer.client.queues import unit_files, watch_view
from deployer.client.queues.record import WatchHistory
from deployer.config.queues import Doctor, Units
from deployer.output.terminal import Terminal
from deployer.protocol.failure import Failure
from deployer.protocol.queues.snapshot import Host, Job, Queue, Snapshot, Store
from deployer.protocol.queues.units import UnitFacts
from deployer.protocol.queues.watch import Activity

FACTS = {
    "root": "/var/www/example.com",
    "user": "site",
    "account": "deploy",
    "php": "/usr/bin/php8.4",
    "programs": {name: f"/usr/bin/{name}" for name in ("supervisorctl", "systemctl", "journalctl", "kill", "readlink")},
    "in_use": [],
    "slot_files": [],
    "has_systemd": True,
    "supervisor_runs": False,
    "supervisor_pattern": "/etc/supervisord.d/*.ini",
    "supervisor_logs": "/var/log/supervisor",
    "default": "redis",
    "connections": {"redis": Store("redis", retry_after=40.0), "sync": Store("sync")},
    "horizon_timeout": None,
}


def test_any_job_name_and_data_leave_the_payload_fields_intact():
    chance = random.Random(5)
    pieces = ['"', "\\", ',"timeout":9,', '{"attempts":3}', ',"createdAt":1,', "é", "\n", "a", "😀"]
    for _ in range(500):
        name, data = ("".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(2))
        timeout, attempts = chance.choice([None, 30]), chance.choice([0, 2])
        payload = {"displayName": name, "timeout": timeout, "data": {"commandName": "A\\B", "command": data}}
        text = json.dumps({**payload, "createdAt": 1000, "delay": 5, "attempts": attempts}, separators=(",", ":"))
        assert payloads.parse(text) == Job(name, "A\\B", timeout, None if attempts else 1005)
        payloads.parse(text[: chance.randrange(len(text))])


def plan(facts=(), mode="auto", **settings):
    return unit_files.plan(Units.model_validate(settings), mode, UnitFacts(**FACTS | dict(facts)))


def test_limits_are_in_order():
    unit = plan().files[0].content
    numbers = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", unit)}
    assert numbers["timeout"] < 40 and numbers["timeout"] < numbers["TimeoutStopSec"]
    assert numbers["memory"] < numbers["MemoryMax"]
    assert numbers["StartLimitIntervalSec"] / 2 < numbers["StartLimitBurst"] < numbers["StartLimitIntervalSec"]


def test_horizon_is_chosen_when_the_app_has_it():
    chosen = plan({"horizon_timeout": 300}, manager="supervisor")
    assert chosen.files[0].path == "/etc/supervisord.d/example-com.ini"
    assert "artisan horizon\n" in chosen.files[0].content and "stopwaitsecs=330" in chosen.files[0].content
    assert "queue:work" in plan({"horizon_timeout": 300}, mode="queue").files[0].content


@pytest.mark.parametrize("manager", ["supervisor", "systemd"])
def test_no_command_for_root_has_a_wildcard(manager):
    rules = plan(manager=manager).files[-1].content.replace("\\\n", "").splitlines()
    for_root = [rule for rule in rules if "(root)" in rule]
    assert for_root and not any(re.search(r"[*?\[]", rule) for rule in for_root)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pools": [{"timeout": 40}]}, "retry_after of 40"),
        ({"pools": [{"connection": "sync"}]}, "has the driver sync"),
        ({"pools": [{"connection": "rdis"}]}, "is not in config/queue.php"),
        ({"facts": {"user": "root"}}, "must not run as root"),
        ({"facts": {"root": "/var/www/my site"}}, "no spaces"),
        ({"facts": {"supervisor_pattern": ""}, "manager": "supervisor"}, "has no supervisor"),
        ({"mode": "horizon"}, "no config/horizon.php"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises(Failure, match=message):
        plan(**arguments)


@pytest.mark.parametrize("pools", [[{"queues": ["a b"]}], [{"queues": ["a\n"]}], [{"name": "../x"}], [{}, {}]])
def test_pools_that_would_break_a_file_are_refused(pools):
    with pytest.raises(ValidationError):
        Units.model_validate({"pools": pools})


def test_sparklines():
    assert watch_view.sparkline([0, None, 7, 3]) == "▁ █▄"
    assert watch_view.sparkline([0] * 1000 + [5] + [0] * 1000).count("█") == 1
    assert watch_view.sparkline([]) == ""


def test_the_live_view_keeps_text_as_text(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    screen, record = Screen(), WatchHistory(Doctor())
    queue = Queue("web1", "store", "redis", "[red]\x1b]0;x\x07", waiting=5000)
    with watch_view.following(Terminal(screen)) as on_look:
        record.add(1, Snapshot([Host("web1", False)], [queue]), {"web1": Activity(Host("web1"), [], [])})
        on_look(record)
    assert all(part in screen.getvalue() for part in ("redis:[red]", "5,000", "█", "backlog"))
    assert "\x1b]" not in screen.getvalue()
