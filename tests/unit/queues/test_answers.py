"""The agent's answers, from what PHP printed to what the client gets."""

import io
from types import SimpleNamespace

import pytest

from deployer.agent.operations import answer
from deployer.protocol import wire
from deployer.protocol.failure import Failure
from deployer.protocol.queues.failed import Filter, GroupFailed
from deployer.protocol.queues.snapshot import Store
from deployer.protocol.queues.stores import ReadStores, Source

JOB = {"id": 7, "connection": "redis", "queue": "hunter2", "job": "A", "exception": "E: hunter2", "timeout": None}


def answered(request, printed):
    app = SimpleNamespace(exchange=lambda _, closure, *__: [] if closure == "names" else printed)
    context = SimpleNamespace(live=str, app=lambda _: app, redact=lambda text: text.replace("hunter2", "***"))
    context.host = SimpleNamespace(ssh="web1")
    return wire.decode(io.BytesIO(wire.encode(answer(context, request))).read)[0]


def test_a_secret_is_hidden_in_prose_and_kept_in_a_name():
    (group,) = answered(GroupFailed(Filter()), [{**JOB, "age": 5, "count": "2"}])
    assert (group.id, group.queue, group.exception, group.count) == ("7", "hunter2", "E: ***", 2)


def test_an_answer_that_lacks_a_field_is_a_failure():
    with pytest.raises(Failure, match=r"queues/failed:groups is not as expected.*age"):
        answered(GroupFailed(Filter()), [{**JOB, "count": 2}])


@pytest.mark.parametrize("driver", ["sqs", "redis"])
def test_a_count_that_the_driver_does_not_give_stays_unknown(driver):
    request = ReadStores(False, sources=[Source("jobs", Store(driver), in_use=True)])
    (queue,) = answered(request, [{"counts": {"name": "a", "reserved": None, "oldest_wait": 4}}]).queues
    assert (queue.reserved, queue.delayed, queue.running) == (None, None, None)
    assert repr(queue.oldest_wait) == "4"


def test_a_secret_is_hidden_in_why_a_queue_was_not_read():
    request = ReadStores(False, sources=[Source("jobs", Store("redis"), in_use=True)])
    found = answered(request, [{"counts": {"name": "a"}, "error": "AUTH hunter2 failed"}])
    assert found.unread == [["web1", "Could not read jobs:a: AUTH *** failed"]]
