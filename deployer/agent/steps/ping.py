"""Sending a harmless job, and seeing which release runs it."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Callable, NamedTuple

from ...protocol.failure import Failure
from ..app import App, php_source
from ..php import ping as php
from ..php import workers as php_workers
from ..processes import horizon, jobs
from ..processes.jobs import Feed

if TYPE_CHECKING:
    from ..run import Run

_POLL_SECONDS, _CHECK_SECONDS = 0.02, 0.25
# In a rolling deploy, hosts that have yet to switch take their share of the pings.
_TRIES = 5


class Echo(NamedTuple):
    answer: php.Pong | None = None
    waited: float = 0
    excuse: str = ""  # Why healthy workers might not have taken it.
    error: str = ""  # What it failed with.


def send(app: App, feed: Feed, seconds: float, on_round: Callable[[], object] = bool) -> Echo:
    """Ping the first queue of a feed."""
    driver = app.facts.connection(feed.connection).driver
    if driver in (None, "sync", "null"):
        has = f"has the driver {driver}" if driver else "is not in config/queue.php"
        raise Failure(f"The queue connection {feed.connection} {has}, so no worker can run a ping.")
    connection, queue, reply = feed.connection, feed.queues[0], f"deployer-ping-{os.urandom(8).hex()}"
    halted = php.halted(app, connection, queue)
    if halted:
        return Echo(excuse=halted)
    last_failed, began = 0, time.time()
    with suppress(Failure):
        last_failed = php_workers.last_failed(app)
    sent = php.send(app, connection, queue, reply, seconds, php_source("php/ping_job"))
    excuse = {True: "other jobs wait before it", None: "other jobs may wait before it"}.get(sent.ahead, "")
    started, checked, answer, error = time.monotonic(), 0.0, None, ""
    try:
        while True:
            answer, waited = php.answer(app, connection, queue, reply), time.monotonic() - started
            if answer or error or waited > seconds:
                break
            if waited - checked > _CHECK_SECONDS:
                on_round()
                checked, error = waited, _error(app, reply, last_failed, began)
                excuse = excuse or _other_work(app, feed, reply)
            time.sleep(_POLL_SECONDS)
    finally:
        with suppress(Failure):
            php.withdraw(app, connection, queue, reply, sent.id, answered=bool(answer))
    excuse = "" if answer else _horizon_pause(app, feed) or excuse or php.halted(app, connection, queue)
    return Echo(answer, waited, excuse, error)


def _horizon_pause(app: App, feed: Feed) -> str:
    for master in horizon.records(app):
        if master.paused:
            return "Horizon is paused"
        for name, pools in master.supervisors.items():
            read = {(pool.partition(":")[0], queue) for pool in pools for queue in pool.partition(":")[2].split(",")}
            if master.pauses.get(name) and (feed.connection, feed.queues[0]) in read:
                return f"Horizon's supervisor {name} is paused"
    return ""


def _error(app: App, reply: str, last_failed: int, since: float) -> str:
    with suppress(Failure):
        failed = php_workers.newest_failed(app, 1000, last_failed, since)
        return next((job.exception.partition("\n")[0] for job in failed if reply in job.name), "")
    return ""


def _other_work(app: App, feed: Feed, reply: str) -> str:
    held = jobs.reserved(app, feed) or {}
    return "the workers are busy with other jobs" if any(reply not in name for name in held.values()) else ""


def ping(run: Run) -> None:
    """Fail only on what the release is to blame for: the ping failed, or idle workers left it alone."""
    run.meet("verified")  # Until then, another host's old worker could take it.
    release = run.context.live()
    app = run.context.app(release)
    workers = [row.worker for row in run.rows if row.worker and row.worker.kind.takes_jobs]
    served = [jobs.feed_of(app, worker) for worker in workers]
    feeds = {(feed.connection, feed.queues[0]): feed for feed in served if feed.queues}
    if not feeds:
        return
    seconds = run.config.workers.start_timeout + max(worker.invocation.sleep for worker in workers)
    # Workers that cron starts, or that are still on their way, owe no answer in that time.
    is_settled = not run.doubts and not any(worker.is_transient for worker in workers)
    with run.context.step("ping") as step:
        answered = []
        for (connection, queue), feed in feeds.items():
            echo = _insist(run, app, feed, seconds, release)
            doubt = judge(echo, f"{connection}:{queue}", release, is_settled and not _has_old_peers(run))
            run.doubts += [doubt] if doubt else []
            answered += [] if doubt else [f"{connection}:{queue} in {echo.waited:.1f} s"]
        step.summary = ", ".join(answered) or "unproven"


def _insist(run: Run, app: App, feed: Feed, seconds: float, release: str) -> Echo:
    for _ in range(_TRIES):
        try:
            echo = send(app, feed, seconds, run.fleet.check)
        except Failure as failure:  # Our own trouble in sending says nothing against the release.
            run.fleet.check()
            return Echo(excuse=f"it could not be sent or followed ({failure.detail or failure.message})")
        if not echo.answer or echo.answer.release == release:
            break
    return echo


def _has_old_peers(run: Run) -> bool:
    return len(run.earlier_waves) + len(run.wave) < len(run.fleet.hosts)


def judge(echo: Echo, queue: str, release: str, is_to_blame: bool) -> Failure | None:
    """Returns a doubt, or raises what should roll the release back."""
    if echo.answer and echo.answer.release == release:
        return None
    if echo.answer:
        ran = f"{echo.answer.host} ran the ping on {queue} with the release {echo.answer.release}."
        return Failure(ran, "That host has yet to be deployed to, or has a worker that deploy.toml does not cover.")
    if echo.error:
        failure = Failure(f"The ping on {queue} failed.", "See `invoke failed`.", echo.error)
    else:
        why = echo.excuse or f"no worker took it in {echo.waited:.0f} s"
        failure = Failure(f"The ping on {queue} got no answer: {why}.", "See `invoke doctor`, then `invoke ping`.")
    if is_to_blame and (echo.error or not echo.excuse):
        raise failure
    return failure
