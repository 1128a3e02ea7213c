import io
import re

import pytest

from deployer.output import github
from deployer.output.logfile import LogFile
from deployer.output.plans import show_plan
from deployer.output.progress import Printer
from deployer.output.reports import last_line, show_report
from deployer.output.terminal import Terminal
from deployer.protocol.events import Log, Note, StepEnded, Waiting
from deployer.protocol.failure import Problem
from deployer.protocol.plan import HostPlan, Plan
from deployer.protocol.reports import Health, HostReport, Report, Worker

HOSTILE = (
    "[bold]:smile: \x1b]0;title\x07\x1b[2J\r\u202e\udcff <img> |a| 100%0A\n::error::x\n ::stop-commands::x ##[error]y"
)


class Screen(io.StringIO):
    def isatty(self):
        return True


def report_with(text):
    worker = Worker(1, text, text, "stale", text, "queue:work", text, text)
    host = HostReport("web1", "aborted", text, None, [worker], [], [Problem(text, text, text)], [text])
    return Report("verify", "aborted", text, [host])


@pytest.mark.parametrize("kind", [io.StringIO, Screen])
def test_hostile_text_stays_text_everywhere(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    terminal, log = Terminal(kind()), LogFile("test")
    printer = Printer(terminal, log, ["web1"], verbose=True)
    for event in (Note, Waiting, Log):
        printer.event("web1", event(HOSTILE))
    printer.event("web1", StepEnded("hook", False, HOSTILE, 1))
    show_report(terminal, report_with(HOSTILE), None)
    host = HostPlan("web1", True, "1", "abc", [HOSTILE], changed=[HOSTILE])
    show_plan(terminal, Plan("abc", HOSTILE, [HOSTILE], [HOSTILE], [host], [], []), in_full=True)
    log.close()
    for text in (re.sub(r"\x1b\[[\d;]*m", "", terminal.stream.getvalue()), log.path.read_text()):
        assert text.count("[bold]:smile: \\x1b]0;title\\x07") >= 4
        assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]|^\s*::|##\[", text, re.MULTILINE)


def test_hostile_text_makes_no_command_markup_or_output_on_github(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        monkeypatch.setenv(name, str(tmp_path / name))
    terminal = Terminal(io.StringIO())
    github.announce(terminal, report_with(HOSTILE), None)
    [annotation] = terminal.stream.getvalue().splitlines()
    assert annotation.startswith("::error title=verify%3A aborted::web1: [bold]") and "100%250A%0A" in annotation
    outputs = (tmp_path / "GITHUB_OUTPUT").read_text().splitlines()
    assert [line.partition("=")[0] for line in outputs] == ["outcome", "release", "current"]
    summary = (tmp_path / "GITHUB_STEP_SUMMARY").read_text()
    assert "<img>" not in summary and "[bold]" not in summary
    assert [line.count("|") for line in summary.splitlines() if "|" in line] == [7, 7, 7]


def test_a_table_wraps_its_prose_and_not_its_paths(monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.setenv("TERM", "xterm")
    terminal, path = Terminal(Screen()), "/var/www/example.com/releases/20250101000000"
    terminal.table(["cwd", "evidence"], [[path, "cwd and open script; in its loop for 2.1 s"]])
    assert path in terminal.stream.getvalue()


def test_a_terminal_that_knows_only_ascii_still_gets_the_line():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    Terminal(stream).line("Zoë")
    assert stream.buffer.getvalue() == b"Zo\\xeb\n"


@pytest.mark.parametrize(
    ("host", "words"),
    [
        (HostReport("a", "deployed", "2"), "2 is live on a; the web tier was not checked, and there were no workers."),
        (HostReport("a", "deployed", "2", Health("/up", 200, "2", "")), "the web tier answers from it"),
        (HostReport("a", "needs_attention", seen=False), "Needs attention: we did not see what is live on a."),
        (HostReport("a", "aborted"), "Stopped before the switch: nothing is live on a."),
    ],
)
def test_the_last_line_claims_only_what_was_seen(host, words):
    assert words in last_line(Report("deploy", host.outcome, "2", [host]))
