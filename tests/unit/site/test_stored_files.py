"""What is kept in .deployer/. The files in version-1/ are never edited: servers hold files like them."""

import json
import shutil
from pathlib import Path

import pytest

from deployer.agent.failure import Failure
from deployer.agent.site import lock
from deployer.agent.site.history import History
from deployer.agent.site.state import State
from deployer.agent.web import beacon

SAMPLES = Path(__file__).parent / "version-1"


@pytest.fixture
def state(tmp_path):
    return State(str(shutil.copytree(SAMPLES, tmp_path / "state")))


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


def test_a_version_1_history_opens_whole(state):
    history, stored = History(state), sample("history")
    for record, fields in zip(history.records, stored["releases"], strict=True):
        assert vars(record).items() >= fields.items()
    assert (history.switches, history.inherited_links) == (stored["switches"], stored["inherited_links"])
    history.save([])
    assert History(state).records == history.records


def test_a_version_1_journal_outlives_a_run_that_changes_nothing(state):
    taken = lock.Lock(state, "deploy", "next", 0, bool)
    assert taken.found_lowered
    assert lock.interruption(taken.interrupted).startswith(
        "The deploy of 20260102030607 that deploy@laptop began at 2026-01-02 03:06:07 UTC was cut off at the migrate"
    )
    with pytest.raises(Failure, match="locked by the deploy that next began"):
        lock.Lock(state, "deploy", "another", 0, bool)
    taken.release()
    assert state.read("journal") == sample("journal")


def test_a_version_1_freeze_and_beacon_open_whole(state):
    with pytest.raises(Failure, match="frozen by deploy@laptop at 2026-01-02 03:06:07 UTC: the sale is on"):
        lock.require_unfrozen(state)
    assert beacon.secret(state, create=True) == "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"version": 2}', "newer artisan-deployer"), *((text, "is damaged") for text in ("", "{", "{}", "[]", "\0"))],
)
def test_a_file_that_cannot_be_understood_is_named(state, text, words):
    Path(state.path("history.json")).write_text(text)
    with pytest.raises(Failure, match=f"history.json .*{words}"):
        History(state)
