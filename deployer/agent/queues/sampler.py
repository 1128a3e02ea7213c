"""For `watch`: each worker's memory and the jobs that are reserved, many times a second.

Nothing records which job a worker's memory grew with. Sampled closely enough, the two can be matched by time.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from contextlib import suppress

from ...protocol.failure import Failure
from ...protocol.queues.watch import Sample, WorkerSample
from ..app import App
from ..context import Context
from ..processes import jobs, procfs
from ..processes.jobs import Feed

_PAUSE_SECONDS = 0.01
# Asking the queue may take at most this share of the time: a large jobs table is slow to search.
_DUTY = 0.1
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Sampler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.release = ""
        self.feeds: dict[int, Feed] = {}
        self.samples: deque[Sample] = deque(maxlen=10000)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        app, booted, last = None, "", None
        costs = deque([0.0], maxlen=5)  # One slow answer, as at the boot, is not the queue's doing.
        while True:
            # Its own boot, since an App answers one caller at a time.
            if booted != self.release or (app and app.has_died):
                if app:
                    app.close()
                app, booted = App(self._context.php, self._context.site.release(self.release)), self.release
                with suppress(Failure):
                    _ = app.facts  # Only one that has booted is worth booting again.
            started, feeds = time.monotonic(), self.feeds
            memory = {pid: procfs.read(pid, "statm").split()[1:2] for pid in feeds}
            held = {feed: jobs.reserved(app, feed) for feed in set(feeds.values())} if app else {}
            workers = [
                WorkerSample(pid, int(pages[0]) * _PAGE, held.get(feeds[pid]))
                for pid, pages in memory.items()
                if pages and pages != ["0"]
            ]
            if workers != last:
                self.samples.append(Sample(time.time(), workers))
            last = workers
            costs.append(time.monotonic() - started)
            time.sleep(min(30, max(_PAUSE_SECONDS, min(costs) / _DUTY)))
