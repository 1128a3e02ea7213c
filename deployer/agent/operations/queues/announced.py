"""For `doctor`'s notifications."""

from __future__ import annotations

from ....protocol.queues.announced import Announced, ReadAnnounced, RecordAnnounced
from ....protocol.stored import fits
from ...context import Context
from ...site.state import State
from .. import answers


@answers(ReadAnnounced)
def read(context: Context, _: ReadAnnounced) -> Announced:
    stored = State(context.site.state).read("doctor")
    is_whole = stored and fits(stored, {"at": (int, float), "findings": [str]})
    return Announced(stored["at"], stored["findings"]) if stored and is_whole else Announced()


@answers(RecordAnnounced)
def record(context: Context, request: RecordAnnounced) -> None:
    State(context.site.state).write("doctor", vars(request.announced))
