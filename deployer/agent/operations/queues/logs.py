"""`logs`."""

from __future__ import annotations

from functools import lru_cache

from ....protocol.queues.logs import LogLines, ReadLogs, ReadNewLogLines
from ...context import Context
from ...queues.logs import Logs
from . import answers_redacted

_logs_of = lru_cache(maxsize=None)(Logs)


@answers_redacted(ReadLogs)
def read(context: Context, request: ReadLogs) -> LogLines:
    context.live()
    logs = _logs_of(context)
    return LogLines(list(logs.begin(request.sources, request.last, request.follow)), logs.problems)


@answers_redacted(ReadNewLogLines)
def read_new(context: Context, _: ReadNewLogLines) -> LogLines:
    return LogLines(list(_logs_of(context).more()))
