"""What is kept in .deployer/. The files in version-*/ are never edited: servers hold files like them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from deployer.agent.site import history, lock
from deployer.agent.site.history import History, Record
from deployer.agent.site.state import State
from deployer.agent.web import beacon
from deployer.protocol.failure import Failure

SAMPLES = Path(__file__).parent / "version-1"


@pytest.fixture
def state(tmp_path):
    return State(str(shutil.copytree(SAMPLES, tmp_path / "state")))


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


def test_a_version_1_history_opens_whole(state):
    known, stored = History(state), sample("history")
    for record, fields in zip(known.records, stored["releases"], strict=True):
        assert vars(record).items() >= fields.items()
    assert (known.switches, known.inherited_links) == (stored["switches"], stored["inherited_links"])
    known.save([])
    assert History(state).records == known.records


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


def test_a_version_1_acceptance_opens_whole(state):
    assert state.read("accepted") == sample("accepted")


def test_a_version_2_history_opens_whole_and_is_what_we_write(state):
    path = Path(state.path("history.json"))
    stored = json.loads(Path(shutil.copy(SAMPLES.parent / "version-2/history.json", path)).read_text())
    History(state).save([])
    assert json.loads(path.read_text()) == stored


@pytest.mark.parametrize(
    ("saved", "commit", "copy_of"),
    [
        ("19700101001645", "a", "A"),  # Between its start and its switch.
        ("19700101001500", "a", None),  # --file-only, and then the same commit was deployed.
        ("19700101002000", "a", None),
        ("19700101001645", "b", None),
    ],
)
def test_what_version_1_pushed_is_told_by_its_backup(state, saved, commit, copy_of):
    records = [Record("A", "passed", "a", created_at=100), Record("B", "passed", commit, created_at=1000)]
    releases = [{name: value for name, value in vars(record).items() if name != "copy_of"} for record in records]
    stored = {"releases": releases, "switches": [[110, "A"], [1005.5, "B"]], "inherited_links": {}, "version": 1}
    Path(state.path("history.json")).write_text(json.dumps(stored))
    os.mkdir(state.path("env-backups"))
    Path(state.path(f"env-backups/{saved}-77.env")).touch()
    History(state).save([])
    assert [record.copy_of for record in History(state).records] == [None, copy_of]


def test_a_newer_file_is_never_set_aside(state):
    Path(state.path("history.json")).write_text('{"version": 3}')
    with pytest.raises(Failure, match=r"history\.json was written by a newer artisan-deployer"):
        History(state)


def spoiled(value):
    """Each way to give one part of a document a type that we never write."""
    yield [[1.5]]
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    for key, part in parts:
        for wrong in spoiled(part) if key not in ("lowered", "going_back") else []:
            changed = value.copy()
            changed[key] = wrong
            yield changed


@pytest.mark.parametrize("name", ["history", "journal", "freeze", "beacon", "accepted"])
def test_a_damaged_file_reads_as_missing_and_only_a_write_sets_it_aside(state, name):
    path, aside = Path(state.path(f"{name}.json")), Path(state.path(f"{name}.json.damaged"))
    texts = ["", "{", "{}", "[]", "\0", "[" * 100_000, '{"version": 1}', '{"version": "1"}']
    for content in [b"\xff\xfe", *(text.encode() for text in [*texts, *map(json.dumps, spoiled(sample(name)))])]:
        path.write_bytes(content)
        assert (state.read(name), name in state.damaged, aside.exists()) == (None, True, False), content[:200]
        state.write(name, sample(name))
        assert (aside.read_bytes(), bool(state.read(name)), state.damaged) == (content, True, {})
        aside.unlink()


def test_the_whole_records_of_a_damaged_history_are_kept(state):
    path = Path(state.path("history.json"))
    path.write_text(path.read_text().partition('"unfinished"')[0])
    records = History(state).records
    assert [record.id for record in records] == ["42", "20260102030405"]
    assert records[1].migrations["2026_01_01_000001_drop_legacy"] == "drops"


def test_a_damaged_freeze_still_freezes(state):
    Path(state.path("freeze.json")).write_text('{"by": "me", "at": 1e99, "reason": "", "version": 1}')
    with pytest.raises(Failure, match=r"frozen by someone .*freeze\.json is damaged"):
        lock.require_unfrozen(state)


def records(text):
    """`A2` is a copy of A that env-push made. `-` marks a failure, `~` a run that died, and `?` a lost record."""
    statuses = {"-": "failed", "~": "interrupted", "?": history.UNKNOWN}
    named = [(word.rstrip("-~?"), statuses.get(word[-1], "passed")) for word in text.split()]
    return [Record(name, status, copy_of=name[0] if name[1:] else None) for name, status in named]


@pytest.mark.parametrize(
    ("known", "live", "target"),
    [
        ("A B B2 B3", "B3", "A"),
        ("A A2 B", "B", "A2"),
        ("A B B2 C", "B2", "A"),
        ("A A2", "A2", None),
        ("A B B2~", "B2", "B"),
        ("A B C B2", "B2", "A"),
        ("A B A2", "B", "A2"),
        ("A B? C", "C", "B"),
    ],
)
def test_a_push_is_no_step_back(known, live, target):
    found = records(known)
    assert next(iter(history.earlier(found, [record.id for record in found], live)), None) == target


@pytest.mark.parametrize(
    ("known", "live", "keep", "unwanted"),
    [
        ("A B B2 B3", "B3", 2, "B B2"),
        ("A B B2 B3", "B3", 3, "B"),
        ("A A2 B C", "C", 3, "A"),
        ("A B B2", "B", 2, "B2"),
        ("A? B? C", "C", 2, ""),
        ("A? B? C C2 D-", "C2", 2, "D"),
        ("A? B? C D", "D", 2, "A B"),
        ("A B C? D", "D", 2, "A"),
    ],
)
def test_neither_pushes_nor_lost_records_cost_the_previous_code(known, live, keep, unwanted):
    found = records(known)
    assert history.surplus(found, [record.id for record in found], keep, live) == unwanted.split()


@pytest.mark.parametrize(("switches", "left"), [("A B B2 A", "B B2"), ("A B B2 B", ""), ("A B B2 A B", "")])
def test_code_is_rolled_back_from_as_a_whole(state, switches, left):
    known = History(state)
    known.records, known.switches = records("A B B2"), list(enumerate(switches.split()))
    known.find("B2").rolled_back = True
    known.save([])
    assert [record.id for record in History(state).records if record.rolled_back] == left.split()
