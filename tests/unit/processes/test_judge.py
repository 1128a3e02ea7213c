"""The verdict, on scripted lives. The managers and processes here are stand-ins made of plain values."""

from types import SimpleNamespace

import pytest

from deployer.agent.processes import kinds
from deployer.agent.processes.census import INFERRED, SCRIPT, UNKNOWN, Observation, Worker
from deployer.agent.processes.judge import DOUBT, FAIL, PASS, WAIT, Judge, Limits, Word, verdict
from deployer.agent.processes.procfs import Process
from deployer.agent.processes.slots import RUNNING, Slot

START = 1000
FOREVER = 9999
LIMITS = Limits(start=30, drain=60, stale=33)


def life(born, dies=FOREVER, code=None, release="new", boot=0.2, options="", basis=SCRIPT):
    return SimpleNamespace(**locals())


def again(first, every, lasts, **how):
    return [life(first + every * turn, first + every * turn + lasts, **how) for turn in range(int(100 / every))]


def judge(lives, expected=1, managed=True, busy=False, every=1):
    """Watch until the verdict is in. Returns it, the states, and how many seconds it took."""
    slot = Slot(SimpleNamespace(name="Supervisor"), "pool", None, "", "deploy", True, True, RUNNING)
    referee = None
    for tick in range(0, 2000, every):
        now, workers = tick / 20, []
        for pid, one in enumerate(lives, 100):
            if one.dies <= now and one.code is not None:
                slot.exits[pid] = one.code
            if one.born <= now < one.dies:
                argv = ("php", "artisan", "queue:work", *one.options.split())
                caught = 0x20000 if now >= one.born + one.boot else 0
                process = Process(pid, 1, argv, ticks=pid, started=START + one.born, caught=caught)
                owner = slot if managed else None
                workers.append(Worker(process, kinds.parse(argv), one.release, one.basis, None, owner, pid, "a loop"))
        observation = Observation(START + now, workers, [slot] if managed else [], {1: Process(1, 0, ("init",))})
        referee = referee or Judge("new", LIMITS, observation)
        excuses = {worker.process.pid: "a job" for worker in workers if busy}
        rows = referee.see(observation, Word({"pool" if managed else "queue:work": expected}, busy=excuses))
        if verdict(rows) != WAIT:
            return verdict(rows), [row.state for row in rows], now
    raise AssertionError("no verdict")


OLD = life(-100, 0.5, 0, release="old")
RECYCLED = life(1, 2, 0, options="--max-jobs=1")
CASES = {
    "comes back and lasts": ([OLD, life(1)], {}, PASS, ["ready"], 5.2),
    "a longer sleep is a longer poll": ([OLD, life(1, options="--sleep=10")], {}, PASS, ["ready"], 12.2),
    "inferred": ([OLD, life(1, basis=INFERRED)], {}, PASS, ["ready"], 5.2),
    "one bad job kills it once": ([OLD, life(1, 2, -9), life(3)], {}, PASS, ["ready"], 7.2),
    "boots slowly": ([OLD, life(1, boot=25)], {}, PASS, ["ready"], 30),
    "a long job, then back": ([life(-100, 50, 0, "old"), life(51)], {"busy": True}, PASS, ["ready"], 55.2),
    "--max-jobs": ([OLD, *again(1, 1, 0.5, code=0, options="--max-jobs=1")], {}, PASS, ["ready"], 5.2),
    "--memory": ([OLD, *again(1, 4, 3.2, code=12)], {}, PASS, ["ready"], 5.2),
    "--max-time, no exit code": ([OLD, *again(1, 5, 3.2, options="--max-time=2")], {}, PASS, ["ready"], 5.4),
    "--max-jobs, no exit code": ([OLD, *again(1, 1, 0.5, options="--max-jobs=1")], {}, DOUBT, ["missing"], 30.5),
    "--max-jobs, through its loop between slow observations": (
        [OLD, RECYCLED, *again(2.3, 1, 0.6, boot=0.3, options="--max-jobs=1")[:3]],
        {"every": 10},
        PASS,
        ["ready"],
        6,
    ),
    "--max-jobs, seen to die as it boots": (
        [OLD, RECYCLED, *again(2.2, 1, 0.1, options="--max-jobs=1")],
        {},
        FAIL,
        ["crashed"],
        5.5,
    ),
    "--max-jobs, never seen in its loop": (
        [OLD, *again(1.3, 2, 0.4, boot=0.3, options="--max-jobs=1")],
        {"every": 10},
        FAIL,
        ["crashed"],
        7,
    ),
    "--max-jobs, crashing": ([OLD, *again(1, 1, 0.5, code=1, options="--max-jobs=1")], {}, FAIL, ["crashed"], 3.5),
    "--max-time is no excuse": ([OLD, *again(1, 2, 1.5, code=0, options="--max-time=99")], {}, FAIL, ["crashed"], 6.5),
    "--once, in a long job": ([OLD, life(1, boot=FOREVER, options="--once")], {}, PASS, ["ready"], 5),
    "crashes at boot": ([OLD, *again(1, 1, 0.1, code=1)], {}, FAIL, ["crashed"], 3.1),
    "crashes between two observations": ([OLD, *again(1.01, 1, 0.01, code=255)], {}, FAIL, ["crashed"], 3.05),
    "dies on its second poll": ([OLD, *again(1, 4, 3.3, code=1)], {}, FAIL, ["crashed"], 12.3),
    "leaves for no reason": ([OLD, *again(1, 4, 3.3, code=0)], {}, FAIL, ["crashed"], 12.3),
    "hangs in boot": ([OLD, life(1, boot=FOREVER)], {}, FAIL, ["starting"], 31.05),
    "never comes back": ([OLD], {}, FAIL, ["missing"], 30.5),
    "never leaves": ([life(-100, release="old")], {}, FAIL, ["stale"], 33),
    "comes back on old code": ([OLD, *again(1, 1, 0.5, code=0, release="old")], {}, FAIL, ["stale"], 2),
    "drains for too long": ([life(-100, release="old")], {"busy": True}, DOUBT, ["draining"], 60.05),
    "cannot be read": ([life(-100, release=None, basis=UNKNOWN)], {}, DOUBT, ["unknown"], 0),
    "jobs time out beside a drain": (
        [life(-100, 50, 0, "old"), *again(1, 6, 5.5, code=-9)],
        {"busy": True},
        PASS,
        ["ready"],
        53.2,
    ),
    "only one of two": ([OLD, life(1)], {"expected": 2, "managed": False}, FAIL, ["ready", "missing"], 30.5),
    "only one of two, recycling": (
        [OLD, *again(1, 3, 2.9, options="--max-time=2")],
        {"expected": 2, "managed": False},
        FAIL,
        ["starting", "missing"],
        30.5,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict(name):
    lives, how, outcome, states, seconds = CASES[name]
    assert judge(lives, **how) == (outcome, states, pytest.approx(seconds, abs=0.11))
