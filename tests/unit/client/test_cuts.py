"""Long texts are shortened, and no piece of a secret survives at the cut."""

import io
import random
import sys
import threading
import time
from pathlib import Path

import pytest

import deployer
from deployer.agent import commands
from deployer.agent.processes.report import AppLog
from deployer.agent.queues.log_files import LogFile
from deployer.protocol import cuts, programs, wire
from deployer.protocol.hiding import MASK, begun, hide, secrets_in_url
from deployer.protocol.link import Link

# No letter of it is in the filler or in a mark, and some take several bytes.
SECRET = "ZQ9É WK7€ JX5Ü"
OFFSETS = range(len(SECRET.encode()) + len(cuts.CUT) + 2)


def shows_a_piece(text):
    return not set(SECRET.replace(" ", "")).isdisjoint(hide(text, ["another secret", f"first line\n{SECRET}"]))


def end_of_output(text, most):
    output = cuts.Output(most)
    for byte in text.encode():
        output.add(bytes([byte]))
    return output.text()


def end_of_file(path, text, most):
    path.write_text(text)
    return cuts.read_text(str(path), most)


def logged_error(path, text):
    (path.parent / "logs").mkdir(exist_ok=True)
    (path.parent / "logs/laravel.log").write_text("")
    log = AppLog(str(path.parent))
    (path.parent / "logs/laravel.log").write_text(f"[now] a.ERROR: {text}\n")
    return log.errors().replace("ERROR", "")


def stopped_after(size):
    return programs.stopped(f"xx{SECRET}".encode()[: 2 + size].decode(errors="replace"), 1).output


CUTS = {
    "a long line": lambda path, at: cuts.tail("x" * (500 - at) + SECRET + "x" * 30),
    "a long output": lambda path, at: end_of_output(f"xx{SECRET}xx", 2 + at),
    "a long file": lambda path, at: end_of_file(path, f"xx{SECRET}xx", 2 + at),
    "a logged error": lambda path, at: logged_error(path, "x" * (3991 - at) + SECRET + "x" * 30),
    "a stopped program": lambda path, at: stopped_after(at),
    "a cut near a cut": lambda path, at: cuts.beginning(cuts.beginning(f"xx{SECRET}", 9), 2 + at),
    "both ends": lambda path, at: "xx\n" + cuts.beginning(cuts.resumed(SECRET[2:].encode()), len(cuts.CUT) + at),
}


@pytest.mark.parametrize("name", CUTS)
def test_no_piece_of_a_secret_shows_wherever_the_cut_falls(name, tmp_path):
    texts = [CUTS[name](tmp_path / "file", at) for at in OFFSETS]
    assert [text[-60:] for text in texts if shows_a_piece(text)] == []
    assert any("ZQ9" in text or "JX5" in text for text in texts if SECRET not in text)
    assert all("xx" in hide(text, [SECRET]) for text in texts)


def test_a_text_that_is_not_cut_inside_a_line_stays_as_it_is(tmp_path):
    assert end_of_file(tmp_path / "file", "one\ntwo\n", 4) == "two\n"
    assert end_of_output("two\n", 4) == programs.stopped("two\n", 1).output.partition("\nStopped")[0] == "two\n"
    assert cuts.tail("x" * 500) == "x" * 500
    assert hide("ZQ9É is fine... and so is JX5Ü", [SECRET]) == "ZQ9É is fine... and so is JX5Ü"


@pytest.mark.parametrize("mark", ["...", " (truncated...)", "\u2026"])
def test_a_secret_that_the_app_shortened_is_hidden(mark):
    assert hide(f"sent {SECRET[:12]}{mark}", [SECRET]) == f"sent [hidden]{mark}"


def test_each_side_of_a_cut_loses_its_longest_piece_of_any_secret():
    dice = random.Random(15)

    def word(least, most):
        return "".join(dice.choices("ab", k=dice.randint(least, most)))

    def without(size):
        return MASK * (size >= 6)

    for _ in range(3000):
        secrets = [word(9, 20) for _ in range(dice.randint(0, 5))]
        before, after = (word(0, 8) for _ in range(2))  # Too short to hold a whole secret.
        before, after = dice.choice(["", "- "]) + before, after + dice.choice(["", " -"])
        starts = [size for secret in secrets for size in range(len(secret)) if before.endswith(secret[:size])]
        ends = [size for secret in secrets for size in range(1, len(secret)) if after.startswith(secret[-size:])]
        middle = [len(after) for secret in secrets if after in secret]
        start, end = max(starts, default=0), max(ends + middle, default=0)
        assert begun(before, secrets) == start
        shown = before[: len(before) - start] + without(start) + cuts.CUT + without(end) + after[end:]
        assert hide(before + cuts.CUT + after, secrets) == shown
        for secret in secrets:
            assert secret not in hide(f"{before}{secret}{after}", secrets)
            assert begun(f"{word(0, 40)}-{secret[:-1]}", secrets) == len(secret) - 1
            assert hide(f"{cuts.CUT}{secret[1:]}-", [secret, "c" * 30]) == f"{cuts.CUT}{MASK}-"


def test_following_a_log_shows_no_piece_of_a_secret_in_a_line_longer_than_a_read(tmp_path):
    log = tmp_path / "laravel.log"
    file = LogFile(str(log))
    log.write_text("x" * ((4 << 20) - 4) + f"{SECRET} the end\n")
    lines = [entry.text for _ in range(3) for entry in file.added()]
    assert lines[-1].endswith("the end") and not shows_a_piece(lines[-1])


def test_php_marks_its_cut_as_python_does():
    assert f"'{cuts.CUT}'" in (Path(deployer.__file__).parent / "agent/php/queues/failed.php").read_text()


@pytest.mark.parametrize(
    ("url", "secrets"),
    [
        ("https://me:p@ss%21@example.com/up?full=yes&token=abc", {"p@ss%21", "p@ss!", "abc"}),
        ("https://example.com:8443/@me", set()),
        ("/up", set()),
    ],
)
def test_the_secrets_in_a_url(url, secrets):
    assert set(secrets_in_url(url)) == secrets


def test_a_program_gets_all_its_input_and_only_the_end_of_its_output_is_kept():
    fed = b"x" * (cuts.MOST_KEPT + 100_000) + b"end"
    assert commands.run(["cat"], stdin=fed) == (0, cuts.CUT + fed[-cuts.MOST_KEPT :].decode())
    assert commands.run(["true"], stdin=fed) == (0, "")
    endless = commands.run([sys.executable, "-c", "while True: print('y' * 999)"], timeout=0.3)
    assert endless.code == programs.TIMED_OUT and len(endless.output) < cuts.MOST_KEPT + 100


def test_a_link_that_waits_for_a_slow_terminal_is_not_lost(monkeypatch):
    is_showing, is_shown = threading.Event(), threading.Event()

    def show(event):
        is_showing.set()
        is_shown.wait()

    link = Link(io.BytesIO(wire.encode("output")).read, len, 20, show)
    link.start_listening()
    assert is_showing.wait(30)
    an_hour_later = time.monotonic() + 3600
    with monkeypatch.context() as patched:
        patched.setattr(time, "monotonic", lambda: an_hour_later)
        is_lost = link.lost
    is_shown.set()
    assert not is_lost
