"""`logs`."""

from __future__ import annotations

from functools import lru_cache

from ....protocol.queues.logs import LogEntries, ReadLogs, ReadNewLogEntries
from ...context import Context
from ...queues.logs import Logs
from . import answers_redacted

_logs_of = lru_cache(maxsize=None)(Logs)


@answers_redacted(ReadLogs)
def read(context: Context, request: ReadLogs) -> LogEntries:
    context.live()
    logs = _logs_of(context)
    return LogEntries(list(logs.begin(request)), logs.problems)


@answers_redacted(ReadNewLogEntries)
def read_new(context: Context, _: ReadNewLogEntries) -> LogEntries:
    return LogEntries(list(_logs_of(context).more()))
