import random
import time

import pytest

from deployer.agent.queues import log_entries, log_files
from deployer.agent.queues.logs import Selection
from deployer.client.queues.logs import moment
from deployer.protocol.failure import Failure
from deployer.protocol.queues.logs import LogEntry, LogFilter

NOON = 1738324800  # 2025-01-31 12:00 UTC


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("[2025-01-31 13:00:00] production.WARNING: x.ERROR: y", "warning"),
        ("[2025-01-31T07:00:00.000000-05:00] eu.prod.CRITICAL: x", "critical"),
        ('{"message":"x","level":400,"level_name":"ERROR","datetime":"2025-01-31T12:00:00+00:00"}', "error"),
        ('{"level":"warning","status":"failed","timestamp":"2025-01-31T12:00:00.000000Z"}', "error"),
        ("[2025-01-31 13:00:00][7] Processed:  App\\Jobs\\Mail", "info"),
        ("[2025-01-31 13:00:00][7] Failed:     App\\Jobs\\Mail", "error"),
        ("  2025-01-31 13:00:00 App\\Jobs\\Mail ...... RUNNING", "info"),
        ("  \x1b[90m2025-01-31 13:00:00\x1b[39m App\\Jobs\\Mail ... 3ms \x1b[31mFAIL\x1b[39m", "error"),
    ],
)
def test_each_format_gives_its_time_and_level(line, level):
    assert log_entries.entries("log", [(line, None)], 0) == [LogEntry("log", line, NOON, level)]


def test_a_workers_crash_is_an_entry_of_its_own():
    job, crash = "  2025-01-31 13:00:00 Job RUNNING", "PHP Fatal error: x\nStack trace:\n#0 {main}\n  thrown in y"
    lines = [(line, None) for line in f"{job}\n{crash}\nplain\n".split("\n")]
    found = [(entry.text, entry.level, entry.time) for entry in log_entries.entries("log", lines, NOON + 9)]
    assert found == [(job, "info", NOON), (crash, "error", NOON + 9), ("plain", None, NOON + 9)]


def test_no_entry_is_cut_or_lost_between_the_blocks_of_a_file(tmp_path, monkeypatch):
    chance, path = random.Random(5), tmp_path / "laravel.log"
    pieces = ["\n[stacktrace]", "\n#0 é", "\n\nfree text", '\n{"a": 1}', "\n2025-01-31 is a date", " more"]
    for _ in range(100):
        monkeypatch.setattr(log_files, "BLOCK", chance.randint(160, 400))
        texts = [
            f"[2025-01-31 13:00:{second:02}] app.ERROR: x" + "".join(chance.choices(pieces, k=chance.randint(0, 4)))
            for second in range(chance.randint(1, 30))
        ]
        path.write_text("\n".join([*texts, "[2025-01-31 14:00:00] unfin"]), newline=chance.choice(["\n", "\r\n"]))
        file = log_files.LogFile(str(path))
        assert [entry.text for block in file.backwards() for entry in block][::-1] == texts
        found = [entry.text for block in file.backwards("#0 É") for entry in block if "#0 é" in entry.text]
        assert found[::-1] == [text for text in texts if "#0 é" in text]
        with path.open("a") as log:
            log.write("ished\n")
        assert [entry.text for entry in file.added()] == ["[2025-01-31 14:00:00] unfinished"]


def test_a_file_with_no_dates_or_no_line_ends_is_read_to_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "BLOCK", 64)
    (tmp_path / "log").write_text("first\n" + "x" * 500 + "\n" + "".join(f"{n}\n" for n in range(100)))
    texts = [entry.text for block in log_files.LogFile(str(tmp_path / "log")).backwards() for entry in block][::-1]
    assert texts[0] == "first" and texts[-100:] == [str(n) for n in range(100)]
    assert sum(text.count("x") for text in texts) == 500


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (LogFilter(), "abcd"),
        (LogFilter(level="warning"), "bc"),
        (LogFilter(since="2025-01-31T13:00:00", until="2025-01-31T12:00:10Z"), "bc"),
        (LogFilter(since=60.0), ""),
        (LogFilter(text="STRASSE"), "d"),
        (LogFilter(release="1"), "ac"),
        (LogFilter(release="2"), "bd"),
    ],
)
def test_filters(wanted, expected):
    entries = [
        LogEntry("", "a", NOON - 1, "info"),
        LogEntry("", "b", NOON, "warning"),
        LogEntry("", "c, from an old worker in /srv/releases/1/app/Job.php", NOON + 10, "error"),
        LogEntry("", "d Straße", NOON + 20, None),
    ]
    selection = Selection(wanted, "/srv/releases", lambda: [(NOON - 50, "1"), (NOON + 0.5, "2")])
    assert "".join(entry.text[0] for entry in selection.of(entries)) == expected


def test_ages_and_dates_as_people_type_them():
    ages = {"90s": 90, "15m": 900, "2 Hours ago": 7200, "1.5h": 5400, "3d": 259200, "10 min": 600}
    dates = {"2025-01-31": "2025-01-31T00:00:00", "[2025-01-31 14:00:09]": "2025-01-31T14:00:09"}
    assert {text: moment("since", text) for text in ages | dates} == ages | dates
    for text in "15", "1 month", "31/01/2025", "2025-02-30":
        with pytest.raises(Failure, match="an age or a date"):
            moment("since", text)
