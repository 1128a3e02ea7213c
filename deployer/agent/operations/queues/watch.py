"""`watch`."""

from __future__ import annotations

from functools import lru_cache

from ....protocol.queues.watch import Activity, ReadActivity
from ...context import Context
from ...processes.jobs import Feed
from ...queues.sampler import Sampler
from ...queues.survey import survey
from . import answers_redacted

_sampler_of = lru_cache(maxsize=None)(Sampler)


@answers_redacted(ReadActivity)
def read_activity(context: Context, _: ReadActivity) -> Activity:
    sampler, live = _sampler_of(context), context.live()
    if sampler.release not in ("", live):
        context.close_app(sampler.release)
    host = survey(context, patient=False)
    if not host.app:
        context.close_app(live)  # Boot it anew next time.
    sampler.release = live
    sampler.feeds = {one.pid: Feed(one.connection, tuple(one.queues)) for one in host.workers if one.pid and one.queues}
    exits = [(pid, slot.name, code) for slot in context.census.look().slots for pid, code in slot.exits.items()]
    return Activity(host, [sampler.samples.popleft() for _ in range(len(sampler.samples))], exits)
