"""What `status`, `doctor` and `watch` read."""

from __future__ import annotations

import time

from ....protocol.queues import status
from ....protocol.queues.snapshot import Host
from ...context import Context
from ...queues.survey import survey
from . import answers_redacted, app_answers

app_answers(status.ListRedisQueues, "queues/redis", "names")
app_answers(status.ReadRedisQueues, "queues/redis", "queues")
app_answers(status.ReadQueues, "queues/counts", "queues")
app_answers(status.ReadPauses, "queues/control", "paused")
app_answers(status.ReadLocks, "queues/control", "locks")
app_answers(status.SummariseFailed, "queues/failed", "summary")


@answers_redacted(status.ReadHost)
def read_host(context: Context, request: status.ReadHost) -> Host:
    return survey(context, request.deep)


@answers_redacted(status.ReadClock)
def read_clock(_: Context, __: status.ReadClock) -> float:
    return time.time()
