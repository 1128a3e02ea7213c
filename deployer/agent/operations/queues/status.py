"""What `status` and `doctor` read of a host."""

from __future__ import annotations

import time
from dataclasses import replace

from ....protocol.queues.snapshot import Snapshot
from ....protocol.queues.status import ReadClock, ReadHost
from ....protocol.queues.stores import ReadStores, share_out
from ...context import Context
from ...queues.survey import survey
from . import answers_redacted
from .stores import read_stores


@answers_redacted(ReadHost)
def read_host(context: Context, request: ReadHost) -> Snapshot:
    host = survey(context, request.deep)
    shares = share_out([host], request.deep) if request.is_alone else {}
    return replace(read_stores(context, shares.get(host.name, ReadStores(request.deep))), hosts=[host])


@answers_redacted(ReadClock)
def read_clock(_: Context, __: ReadClock) -> float:
    return time.time()
