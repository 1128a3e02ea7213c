"""The agent's answers, from what PHP printed to what the client gets."""

import io
from types import SimpleNamespace

import pytest

from deployer.agent.operations import answer
from deployer.protocol import wire
from deployer.protocol.failure import Failure
from deployer.protocol.queues.failed import Filter, GroupFailed
from deployer.protocol.queues.status import ReadQueues, ReadRedisQueues

JOB = {"id": 7, "connection": "redis", "queue": "hunter2", "job": "A", "exception": "E: hunter2", "timeout": None}


def answered(request, printed):
    app = SimpleNamespace(exchange=lambda *_: printed)
    context = SimpleNamespace(live=str, app=lambda _: app, redact=lambda text: text.replace("hunter2", "***"))
    return wire.decode(io.BytesIO(wire.encode(answer(context, request))).read)[0]


def test_a_secret_is_hidden_in_prose_and_kept_in_a_name():
    (group,) = answered(GroupFailed(Filter()), [{**JOB, "age": 5, "count": "2"}])
    assert (group.id, group.queue, group.exception, group.count) == ("7", "hunter2", "E: ***", 2)


def test_an_answer_that_lacks_a_field_is_a_failure():
    with pytest.raises(Failure, match=r"queues/failed:groups is not as expected.*age"):
        answered(GroupFailed(Filter()), [{**JOB, "count": 2}])


@pytest.mark.parametrize("kind", [ReadQueues, ReadRedisQueues])
def test_a_count_that_the_driver_does_not_give_stays_unknown(kind):
    (reading,) = answered(kind("jobs", [], 1), [{"counts": {"name": "a", "reserved": None, "oldest_wait": 4}}])
    assert (reading.counts.reserved, reading.counts.delayed, reading.running) == (None, None, None)
    assert repr(reading.counts.oldest_wait) == "4"
