"""Simulated pools, sampled as the agent samples real ones."""

import random

import pytest

from deployer.client.queues.growth import MemorySample, WorkerLife, culprits, growth_of, slowing

MB = 1 << 20


def simulate(seed, workers, leak=300_000, cache=40 * MB, slows=0.0, idle_after=None):
    """Leaky keeps some at each run, Caching fills once, and Spiky gives back what it takes."""
    chance = random.Random(seed)
    lives = [WorkerLife("web1", "pool", pid) for pid in range(workers)]
    states = [{"kept": 40 * MB, "cached": 0, "job": None, "until": 0} for _ in lives]
    for step in range(1500):
        for pid, state in enumerate(states):
            if step >= state["until"]:
                name = chance.choice(["Leaky", "Caching", "Spiky"])
                state["job"] = None if idle_after and step > idle_after else (f"{pid}/{step}", name)
                state["until"] = step + chance.randint(2, 12) + (name == "Leaky") * int(slows * step)
                state["acts"] = chance.randrange(step, state["until"])
            name = state["job"] and state["job"][1]
            if step == state["acts"]:
                state["kept"] += leak * (name == "Leaky")
                state["cached"] = min(cache, state["cached"] + 5 * MB * (name == "Caching"))
            state["memory"] = state["kept"] + state["cached"] + 60 * MB * (name == "Spiky" and step > state["acts"])
        held = dict(state["job"] for state in states if state["job"])
        for life, state in zip(lives, states, strict=True):
            life.samples.append(MemorySample(step / 100, state["memory"], held))
    return lives


def blamed(lives):
    return culprits([(life, growth) for life in lives if (growth := growth_of(life)).verdict == "grows"])


@pytest.mark.parametrize("workers", [1, 2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_only_the_leak_is_blamed(seed, workers):
    assert blamed(simulate(seed, workers)) == ["Leaky"]
    assert {growth_of(life).verdict for life in simulate(seed, workers, leak=0)} == {"levels off"}


def test_a_leak_that_pauses_with_its_queue_is_still_one():
    assert blamed(simulate(1, 1, idle_after=700)) == ["Leaky"]


def test_peaks_alone_are_steady_and_a_glance_gives_no_verdict():
    (life,) = simulate(1, 1, leak=0, cache=0)
    assert growth_of(life).verdict == "steady"
    del life.samples[30:]
    assert growth_of(life).verdict == "too little seen"


def test_jobs_that_always_run_together_are_both_named():
    samples = [MemorySample(step, step * MB, {f"a{step}": "A", f"b{step}": "B"}) for step in range(50)]
    assert sorted(blamed([WorkerLife("web1", "pool", 1, samples)])) == ["A", "B"]


def test_slowing():
    assert list(slowing(simulate(1, 1, slows=0.02)[0])) == ["Leaky"]
    assert slowing(simulate(1, 1)[0]) == {}
