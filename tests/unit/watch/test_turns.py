"""How soon turns prove a worker, and when they do not. The processes are stand-ins made of plain values."""

import pytest

from deployer.agent.processes import kinds
from deployer.agent.processes.census import Observation, Worker
from deployer.agent.processes.judge import FAIL, PASS, WAIT, Judge, Limits, Word, verdict
from deployer.agent.processes.procfs import Process
from deployer.agent.watch.trail import Loop

FOREVER = 999
LIMITS = Limits(start=30, drain=60, stale=33)


def judge(lives, options="", job="", tells=True, limits=LIMITS, until=0, **word):
    """Each life is a birth and a death. One that tells takes a turn every 0.5 s, and is in `job` when it dies."""
    referee, argv = None, ("php", "artisan", "queue:work", *options.split())
    for now in (tick / 20 for tick in range(2000)):
        workers, loops = [], {}
        for pid, (born, dies) in enumerate(lives, 100):
            turns = int((min(now, dies) - born) * 2)
            if born <= now and tells:
                loops[pid] = Loop(turns, age=turns / 2, job=job, is_running=bool(job) and now >= dies)
            if born <= now < dies:
                process = Process(pid, 1, argv, ticks=pid, started=1000 + born, caught=0x20000)
                workers.append(Worker(process, kinds.parse(argv), "new", started_by="a loop"))
        observation = Observation(1000 + now, workers, [], {1: Process(1, 0, ("init",))})
        referee = referee or Judge("new", limits, observation)
        found = verdict(referee.see(observation, Word({"queue:work": 1}, loops=loops, **word)))
        if found == FAIL or (found != WAIT and now >= until):
            return found, now
    raise AssertionError("no verdict")


def dying(every, lasts):
    return [(turn * every, turn * every + lasts) for turn in range(50)]


LASTS, LONG = [(0, FOREVER)], LIMITS._replace(is_long=True)
CASES = {
    "three turns": (LASTS, {}, PASS, 1.5),
    "whatever its --sleep": (LASTS, {"options": "--sleep=60"}, PASS, 1.5),
    "turns that cannot be seen": (LASTS, {"tells": False}, PASS, 4),
    "then half the timeout that a long sleep would meet": (LASTS, {"tells": False, "options": "--sleep=60"}, PASS, 30),
    "before a removal": (LASTS, {"limits": LIMITS._replace(counts_turns=False)}, PASS, 4),
    "after a crash": ([(0, 1), (2.5, FOREVER)], {}, PASS, 6.5),
    "dies a second after each boot": (dying(2.5, 1), {}, FAIL, 7.2),
    "a job kills each one as soon": (dying(2.5, 1), {"job": "Poison"}, PASS, 4.7),
    "dies every 12 s, in a long watch": (dying(14, 12), {"limits": LONG, "until": 15}, FAIL, 27.2),
    "dies once in a long watch": ([(0, 12), (14, FOREVER)], {"limits": LONG, "until": 15}, PASS, 34),
    "dies again under verify": (dying(14, 12), {"tells": False, "suspects": {"queue:work"}}, FAIL, 13.2),
    "an earlier run has proven it": (LASTS, {"tells": False, "proven": {100}}, PASS, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict(name):
    lives, how, outcome, seconds = CASES[name]
    assert judge(lives, **how) == (outcome, pytest.approx(seconds, abs=0.11))
