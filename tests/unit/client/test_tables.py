import io
import random

import pytest

from deployer.output import tables
from deployer.output.reports import show_releases, show_report
from deployer.output.terminal import Terminal
from deployer.protocol.reports import HostReport, Report, Worker
from deployer.protocol.site import ListedRelease, Releases

RELEASE = "20250131140000"


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return Terminal(io.StringIO())


def test_the_workers_keep_a_line_each_and_what_they_share_is_said_once(terminal):
    path, evidence = f"/var/www/example.com/releases/{RELEASE}", "cwd and open script; in its loop for {} s"
    workers = [
        Worker(
            pid=pid,
            user="",
            kind="",
            pool="worker",
            cwd=path,
            release=RELEASE,
            state="ready",
            evidence=evidence.format(pid),
        )
        for pid in (7, 8)
    ]
    show_report(
        terminal, Report("deploy", "deployed", RELEASE, [HostReport("a", "deployed", RELEASE, None, workers)]), None
    )
    assert terminal.stream.getvalue().split("\n\n")[0].splitlines()[1:] == [
        "pid  worker  release         state  evidence",
        f"7    worker  {RELEASE}  ready  cwd and open script; in its loop for 7 s",
        f"8    worker  {RELEASE}  ready  cwd and open script; in its loop for 8 s",
        f"every cwd: {path}",
    ]


def test_releases_fit_80_columns_and_a_plain_pipe_gets_a_line_for_each(terminal, monkeypatch):
    by, subject = "ci (https://git.example.com/shop/app/actions/runs/7)", "Send the invoice again if it bounces " * 3
    release = ListedRelease(RELEASE, "passed", "a" * 40, "The author", subject, 1, by, 1, True, True, {}, "1", True)
    hosts = {"web1": Releases(RELEASE, [release], None)}
    show_releases(terminal, hosts)
    shown = terminal.stream.getvalue()
    assert max(map(len, shown.splitlines())) <= 80 and by in shown and subject.strip() in " ".join(shown.split())
    monkeypatch.delenv("COLUMNS")
    show_releases(piped := Terminal(io.StringIO()), hosts)
    assert len(piped.stream.getvalue().splitlines()) == 3


def test_any_table_fits_and_loses_no_word():
    chance = random.Random(4)

    def text():
        return " ".join(
            chance.choice("abé日") * chance.randint(1, 12) for _ in range(chance.choice([0, 1, 1, 1, 3, 20]))
        )

    for _ in range(300):
        headings = [f"h{at}" for at in range(chance.randint(1, 9))]
        rows = [[(text(), "") for _ in headings] for _ in range(chance.randint(0, 4))]
        lines = ["".join(part for part, _ in line) for line in tables.layout(headings, rows, 80)]
        assert max(len(line) + line.count("日") for line in lines) <= 80
        assert {word for row in rows for cell, _ in row for word in cell.split()} <= set(" ".join(lines).split())
