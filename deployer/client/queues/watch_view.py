"""`watch`, for people: sparklines, redrawn in place on a terminal."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from deployer.client.queues import words
from deployer.client.queues.growth import WorkerLife
from deployer.client.queues.record import WatchHistory
from deployer.client.queues.show import show_findings
from deployer.client.queues.watch import WatchReport, report_of
from deployer.output import tables
from deployer.output.terminal import Terminal, inert
from deployer.protocol.queues.snapshot import Finding

if TYPE_CHECKING:
    from rich.console import Group

WIDTH = 20
_BARS = "▁▂▃▄▅▆▇█"
_HEADINGS = ("", "trend", "now", "peak", "")
_JUDGE_SECONDS, _LINE_SECONDS = 5, 10
_MOST_ENDED = 5


def sparkline(values: Sequence[float | None], floor: float = 0, least_range: float = 1) -> str:
    """All the values in at most WIDTH marks, each the largest of its share. A gap stands for unknown."""
    width = min(WIDTH, len(values))
    shares = [values[index * len(values) // width : (index + 1) * len(values) // width] for index in range(width)]
    peaks = [max((value for value in share if value is not None), default=None) for share in shares]
    scale = max([least_range, *(peak - floor for peak in peaks if peak is not None)])
    return "".join(" " if peak is None else _BARS[round((peak - floor) / scale * (len(_BARS) - 1))] for peak in peaks)


def _memory(life: WorkerLife) -> list[str]:
    sizes = [sample.memory for sample in life.samples]
    return [sparkline(sizes, min(sizes), 4 << 20), words.size(sizes[-1]), words.size(max(sizes))]


def rows(record: WatchHistory, report: WatchReport) -> list[list[str]]:
    table = []
    for name, points in record.series.items():
        spell: Callable[[float], str] = words.span if name.endswith("wait") else "{:,.0f}".format
        ends = [points[-1], max((point for point in points if point is not None), default=None)]
        table.append([name, sparkline(list(points)), *("unknown" if end is None else spell(end) for end in ends), ""])
    trends = [trend for trend in report.workers if (trend.host, trend.pid) in record.lives]
    ended = [trend for trend in trends if not trend.running][-_MOST_ENDED:]
    for trend in [*ended, *(trend for trend in trends if trend.running)]:
        name = f"{trend.host} {trend.pool} ({trend.pid}{'' if trend.running else ', ended'})"
        table.append([name, *_memory(record.lives[trend.host, trend.pid]), trend.verdict])
    return table


def show_report(terminal: Terminal, record: WatchHistory, report: WatchReport) -> None:
    terminal.table(_HEADINGS, rows(record, report))
    terminal.line(f"In {words.span(report.seconds)}, failed jobs: {report.failures}. Restarts: {report.restarts}.")
    show_findings(terminal, report.findings)


@contextmanager
def following(terminal: Terminal) -> Iterator[Callable[[WatchHistory], None]]:
    """What to call after each look. Piped, it prints a line now and then."""
    if terminal.is_live:
        from rich.live import Live

        report: WatchReport | None = None

        def draw(record: WatchHistory) -> None:
            nonlocal report
            # A long record takes too long to judge at every look.
            if not report or record.seconds < 60 or record.seconds - report.seconds >= _JUDGE_SECONDS:
                report = report_of(record)
            live.update(_screen(record, report, terminal.console.width), refresh=True)

        with Live(console=terminal.console, auto_refresh=False, transient=True) as live:
            yield draw
        return
    said = -_LINE_SECONDS

    def say(record: WatchHistory) -> None:
        nonlocal said
        if record.seconds - said >= _LINE_SECONDS:
            said, queues = int(record.seconds), record.last.queues
            waiting = f"{sum(queue.waiting for queue in queues):,}" if queues else "unknown"
            counts = f"{waiting} waiting, {record.failures.total()} failed, {record.restarts.total()} restarts"
            terminal.line(f"{time.strftime('%H:%M:%S')} watching: {counts}")

    yield say


def _screen(record: WatchHistory, report: WatchReport, width: int) -> "Group":
    from rich.console import Group
    from rich.text import Text

    def finding(found: Finding) -> Text:
        return Text(
            inert(f"{found.id} on {found.host}: {found.message}"), "red" if found.severity == "error" else "yellow"
        )

    cells = [[(inert(text), "cyan" * (at == 1)) for at, text in enumerate(row)] for row in rows(record, report)]
    table = [Text.assemble(*line) for line in tables.layout(_HEADINGS, cells, width)]
    footer = Text(f"Watching for {words.span(record.seconds)}. Ctrl-C ends with a report.", "dim")
    return Group(*table, *map(finding, report.findings), footer)
