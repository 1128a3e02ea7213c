"""The queue tasks that act: a ping, a pause, and its end."""

from __future__ import annotations

import os
import signal
import time

from ...protocol.failure import Failure
from ...protocol.queues import Message
from ..context import Context
from ..php.horizon import Master
from ..processes import horizon, jobs, kinds, privileges
from ..processes.jobs import Feed
from ..steps import ping as pings

_HORIZON_SECONDS = 20


def ping(context: Context, connection: str | None, queue: str | None, seconds: float) -> Message:
    live = context.live()
    app = context.app(live)
    connection = connection or app.facts.queue
    queue = queue or app.facts.connection(connection).queue

    def stay() -> None:
        if context.link.lost:
            raise Failure("The client went away.")

    echo = pings.send(app, Feed(connection, (queue,)), seconds, stay)
    return {**echo._asdict(), "connection": connection, "queue": queue, "live": live, "hostname": os.uname().nodename}


def pause_options(context: Context) -> Message:
    """What could be paused here."""
    app, workers = context.app(context.live()), context.census.look().workers
    feeds = [jobs.feed_of(app, worker) for worker in workers if worker.kind.takes_jobs]
    return {
        "laravel": app.facts.laravel,
        "can_pause": app.ask("queues/php/control:can_pause"),
        "default": app.facts.queue,
        "connections": list(app.facts.queues),
        "queues": [(feed.connection, queue) for feed in feeds for queue in feed.queues],
        "has_horizon": any(worker.kind is kinds.HORIZON for worker in workers),
        "has_plain_workers": any(worker.kind.takes_jobs and not worker.kind.is_child for worker in workers),
    }


def _is_wholly(paused: bool, record: Master | None) -> bool:
    return record is not None and {record.paused, *record.pauses.values()} == {paused}


def pause_horizon(context: Context, paused: bool) -> None:
    """The signal that horizon:pause sends. The command itself exits 0 when it reaches no master."""
    app = context.app(context.live())
    masters = [worker for worker in context.census.look().workers if worker.kind is kinds.HORIZON]
    for master in masters:
        if not privileges.send(master.process, signal.SIGUSR2 if paused else signal.SIGCONT):
            fix = "Allow it in sudoers: `invoke units` prints the line."
            raise Failure(f"Horizon runs as {master.user}, and the deploy account may not signal it.", fix)
    deadline = time.monotonic() + _HORIZON_SECONDS
    while not all(_is_wholly(paused, horizon.record_of(master, horizon.records(app))) for master in masters):
        if time.monotonic() > deadline:
            raise Failure(f"Horizon did not {'pause' if paused else 'resume'}.", "See `invoke doctor`.")
        time.sleep(0.1)
