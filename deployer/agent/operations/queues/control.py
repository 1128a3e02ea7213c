"""The queue tasks that act: a ping, a pause, and its end."""

from __future__ import annotations

import os
import signal
import time

from ....protocol.failure import Failure
from ....protocol.queues import control
from ....protocol.queues.control import QueueName
from ...context import Context
from ...php.horizon import Master
from ...php.queues import stores
from ...processes import horizon, jobs, kinds, privileges
from ...processes.jobs import Feed
from ...steps import ping as pings
from . import answers_redacted, app_answers

_HORIZON_SECONDS = 20

app_answers(control.PauseQueues, "queues/control", "pause")
app_answers(control.ReleaseLock, "queues/control", "release_lock")


@answers_redacted(control.SendPing)
def ping(context: Context, request: control.SendPing) -> control.PingResult:
    live = context.live()
    app = context.app(live)
    connection = request.connection or app.facts.queue
    queue = request.queue or app.facts.connection(connection).queue

    def stay() -> None:
        if context.link.lost:
            raise Failure("The client went away.")

    echo = pings.send(app, Feed(connection, (queue,)), request.seconds, stay)
    worker = (echo.answer.host, echo.answer.release, echo.answer.pid) if echo.answer else None
    sent_to, hostname = QueueName(connection, queue), os.uname().nodename
    return control.PingResult(sent_to, hostname, live, echo.waited, worker, echo.excuse, echo.error)


@answers_redacted(control.ReadPauseOptions)
def pause_options(context: Context, _: control.ReadPauseOptions) -> control.PauseOptions:
    app, observation = context.app(context.live()), context.census.look()
    workers, commands = observation.workers, [slot.launch.invocation for slot in observation.slots]
    feeds = [jobs.feed_of(app, worker) for worker in workers if worker.kind.takes_jobs]
    idle = [jobs.feed_for(app, command) for command in commands if command]
    masters = [worker for worker in workers if worker.kind is kinds.HORIZON]
    records = [horizon.record_of(master, horizon.records(app)) for master in masters]
    return control.PauseOptions(
        laravel=app.facts.laravel,
        can_pause=stores.may_pause(app),
        default=app.facts.queue,
        connections=list(app.facts.queues),
        queues=[QueueName(feed.connection, queue) for feed in feeds for queue in feed.queues],
        idle_queues=[QueueName(feed.connection, queue) for feed in idle for queue in feed.queues],
        has_horizon=bool(masters),
        is_horizon_paused=any(record.paused for record in records if record),
        has_plain_workers=any(worker.kind.takes_jobs and not worker.kind.is_child for worker in workers),
    )


def _is_wholly(paused: bool, record: Master | None) -> bool:
    return record is not None and {record.paused, *record.pauses.values()} == {paused}


@answers_redacted(control.PauseHorizon)
def pause_horizon(context: Context, request: control.PauseHorizon) -> None:
    """The signal that horizon:pause sends. The command itself exits 0 when it reaches no master."""
    app, paused = context.app(context.live()), request.paused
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
