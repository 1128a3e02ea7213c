"""What is made of a worker's words, and of the app's own records."""

import json
import os
import random

import pytest

from deployer.agent.watch import logged, trail
from deployer.agent.watch.faults import DIED_AFTER, DIED_IN, POLL, REQUEST
from deployer.agent.watch.trail import Trail

ERROR = ["RuntimeException", "No", [["/r/app/Job.php", 3]]]


@pytest.fixture
def opened(tmp_path):
    (tmp_path / "bootstrap/cache").mkdir(parents=True)
    found = Trail(str(tmp_path), [])
    yield found
    found.close()
    assert os.listdir(tmp_path / "bootstrap/cache") == []


def lines(words):
    """A number is a turn that begins at that age."""
    for word in words.split():
        said = {"event": "turn", "age": float(word)} if word[0].isdigit() else {"event": word.rstrip("!")}
        said |= {"name": "Job", "pid": 7, "at": 1, "id": "a", "status": 0, "error": ERROR if "!" in word else None}
        yield json.dumps(said).encode() + b"\n"


@pytest.mark.parametrize(
    ("words", "is_proven", "death"),
    [
        ("0 0.5 1 1.5", True, None),
        ("0 0.1 0.2 0.3 1.4", False, None),
        ("0 1 2", False, None),
        ("0 poll! 1.5 poll! 3 poll! 4.5", False, None),
        ("0 0.5 1 1.5 poll!", False, None),
        ("0 poll! 1.5 2 2.5 3", True, None),
        ("0 job", False, DIED_IN),
        ("0 job stop", False, DIED_IN),
        ("0 job ended! stop", False, DIED_IN),
        ("0 job ended", False, DIED_AFTER),
        ("0 job ended 0.1", False, DIED_AFTER),
        ("0 job ended 0.1 0.6", False, None),
        ("0 job ended stop", False, None),
    ],
)
def test_a_workers_words(opened, words, is_proven, death):
    for line in lines(words):
        opened.hear(line)
    assert opened.loops[7].is_proven == is_proven
    opened.bury([7])
    assert [fault.kind for fault in opened.tally.faults if fault.is_death] == [death] * bool(death)


@pytest.mark.parametrize("seed", range(5))
def test_no_line_is_lost_to_a_read_in_its_middle_or_to_a_fresh_file(opened, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(trail, "_MOST_BYTES", 1000)
    dice, path = random.Random(seed), tmp_path / "bootstrap/cache/trail.log"
    for line in lines("job ended " * 100):
        with path.open("ab", buffering=0) as file:
            cut = dice.randrange(len(line))
            file.write(line[:cut])
            opened.read()
            file.write(line[cut:])
    opened.read()
    assert opened.tally.served["Job"] == 100
    assert path.stat().st_size < 2000


LOG = r"""[2027-01-04 10:00:00] production.ERROR: Wrapped {"exception":"[object] (App\\Wrapper(code: 0): Wrapped at /r/a.php:1)
[stacktrace]
#0 {main}

[previous exception] [object] (TypeError(code: 0): Bad \"x\" at noon at laravel-serializable-closure://fn () => f(
1):2)
[stacktrace]
#0 /r/vendor/Kernel.php(9): Illuminate\\Foundation\\Http\\Kernel->handle()
#1 {main}
"}
[2027-01-04 10:00:03] production.INFO: Nothing
[2027-01-04T10:00:05.123456+00:00] production.ERROR: Gone {"exception":"[object] (RedisException(code: 0): Gone at /r/b.php:4)
[stacktrace]
#0 [internal function]: f()
#1 /r/vendor/Worker.php(5): Illuminate\\Queue\\Worker->getNextJob()
"}
"""  # noqa: E501


def test_a_log():
    page, poll = logged.in_text(LOG, ends_at=100)
    assert (page.what, page.kind, page.message, page.at) == (REQUEST, "TypeError", 'Bad "x" at noon', 95)
    assert page.frames == [("laravel-serializable-closure://fn () => f(\n1)", 2), ("/r/vendor/Kernel.php", 9)]
    assert (page.functions, poll.functions) == (["handle"], ["f", "getNextJob"])
    assert (poll.what, poll.frames, poll.at) == (POLL, [("/r/b.php", 4), ("/r/vendor/Worker.php", 5)], 100)


def test_a_log_that_is_cut_anywhere_names_no_other_cause():
    kinds = {
        fault.kind for cut in range(len(LOG)) for text in (LOG[cut:], LOG[:cut]) for fault in logged.in_text(text, 0)
    }
    assert kinds == {"App\\Wrapper", "TypeError", "RedisException"}


def test_a_failed_jobs_record():
    printed = (
        "PDOException: No table in it in /r/c.php:3\nStack trace:\n#0 /r/d.php(4): f()\n\nNext E: x in /r/e.php:5\n"
    )
    fault = logged.of_failed_job("Job", printed, "1")
    assert fault[2:5] == ("PDOException", "No table in it", [("/r/c.php", 3), ("/r/d.php", 4)])
