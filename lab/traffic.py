"""Requests and jobs that keep coming while a test deploys, and an account of what became of them."""

import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Self

from lab.jobs import JobRun
from lab.server import Server
from lab.system import LabError, wait_until


class Traffic:
    """A context manager. On the way out it waits up to `drain` seconds for the jobs that are still queued.

    Rates are a second, over all servers, and `jobs=0` sends none. Each stream sends one request at a time, and stops
    after `limit` seconds. `worker_hosts` names servers that run jobs but get no requests.
    """

    def __init__(
        self,
        *servers: Server,
        requests: float = 15,
        jobs: float = 3,
        job_seconds: float = 0.1,
        mode: str = "sleep",
        paths: Sequence[str] = ("/", "/notes"),
        worker_hosts: Sequence[Server] = (),
        drain: float = 60,
        limit: float = 3600,
    ) -> None:
        self.requests = 0
        self.failed_requests: list[str] = []
        self.releases_seen: set[str] = set()
        self.dispatched: list[str] = []
        self.runs: list[JobRun] = []
        self._hosts = {*servers, *worker_hosts}
        self._pages = itertools.cycle(itertools.product(servers, paths))
        self._dispatchers = itertools.cycle(servers)
        self._job_seconds, self._mode, self.drain, self._limit = job_seconds, mode, drain, limit
        self._prefix = uuid.uuid4().hex[:8]
        self._ids = (f"{self._prefix}-{number}" for number in itertools.count())
        self._stop = threading.Event()
        streams = [(self._request, requests), (self._dispatch, jobs)]
        self._streams = [(send, rate) for send, rate in streams if rate]
        self._threads = [threading.Thread(target=self._repeat, args=stream, daemon=True) for stream in self._streams]

    def __enter__(self) -> Self:
        # Once before and once after, so that the traffic spans the whole block however short it is.
        self._send_each()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        if error is None:
            self._send_each()
            with suppress(TimeoutError):
                wait_until(self._all_ended, self.drain)

    @property
    def lost(self) -> list[str]:
        """Jobs that were accepted and never started."""
        started = {run.id for run in self.runs}
        return [id for id in self.dispatched if id not in started]

    @property
    def cut_short(self) -> list[str]:
        """Jobs that were killed, or woken early from their sleep."""
        return [run.id for run in self.runs if not run.complete]

    @property
    def run_twice(self) -> list[str]:
        return [id for id, count in Counter(run.id for run in self.runs).items() if count > 1]

    @property
    def problems(self) -> dict[str, list[str]]:
        """Empty when all went well."""
        names = ("failed_requests", "lost", "cut_short", "run_twice")
        return {name: found for name in names if (found := getattr(self, name))}

    def _send_each(self) -> None:
        for send, _ in self._streams:
            send()

    def _repeat(self, send: Callable[[], None], rate: float) -> None:
        deadline = time.monotonic() + self._limit
        while not self._stop.wait(1 / rate) and time.monotonic() < deadline:
            send()

    def _request(self) -> None:
        server, path = next(self._pages)
        self.requests += 1
        try:
            response = server.get(path)
        except (OSError, HTTPException) as error:
            self.failed_requests.append(f"{server.name} {path}: {error!r}")
            return
        if response.status != 200:
            self.failed_requests.append(f"{server.name} {path}: {response.status}")
        elif response.release:
            self.releases_seen.add(response.release)

    def _dispatch(self) -> None:
        server = next(self._dispatchers)
        try:
            self.dispatched.append(server.dispatch(self._job_seconds, self._mode, next(self._ids)))
        except (OSError, HTTPException, LabError) as error:
            self.failed_requests.append(f"{server.name} /dispatch: {error!r}")

    def _all_ended(self) -> bool:
        self.runs = [run for host in self._hosts for run in host.jobs() if run.id.startswith(self._prefix)]
        return not self.lost and all(run.end for run in self.runs)


@contextmanager
def asking(get: Callable[[str], object], *paths: str, every: float = 0.1) -> Iterator[None]:
    """Request these paths in turn while the block runs, and keep no account of the answers."""

    def ask() -> None:
        for path in itertools.cycle(paths):
            get(path)
            if stop.wait(every):
                return

    stop, thread = threading.Event(), threading.Thread(target=ask, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
