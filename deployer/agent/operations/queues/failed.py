"""The failed jobs."""

from __future__ import annotations

from ....protocol.queues import failed
from ....protocol.queues.snapshot import Store
from ...context import Context
from ...php.queues import stores
from . import answers_redacted, app_answers

_SCRIPT, _SEARCH_SECONDS = "queues/failed", 600

app_answers(failed.FindFailedIds, _SCRIPT, "known")
app_answers(failed.ShowFailed, _SCRIPT, "show")
app_answers(failed.ListFailed, _SCRIPT, "list", _SEARCH_SECONDS)
app_answers(failed.GroupFailed, _SCRIPT, "groups", _SEARCH_SECONDS)
app_answers(failed.ListFailedIds, _SCRIPT, "ids", _SEARCH_SECONDS)
app_answers(failed.RetryFailed, _SCRIPT, "retry", _SEARCH_SECONDS)
app_answers(failed.ForgetFailed, _SCRIPT, "forget", _SEARCH_SECONDS)
app_answers(failed.CountFailed, _SCRIPT, "count", _SEARCH_SECONDS)
app_answers(failed.DeleteFailed, _SCRIPT, "delete", _SEARCH_SECONDS)


@answers_redacted(failed.FindFailedStore)
def find_store(context: Context, _: failed.FindFailedStore) -> Store:
    return stores.failed(context.app(context.live()), context.host.ssh)
