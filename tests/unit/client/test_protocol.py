"""What crosses the wire, and the edge at which PHP's answers get their types."""

import io
import json
import struct

import pytest

from deployer.agent.php import app, settings, workers
from deployer.protocol import wire
from deployer.protocol.calls import Answer, Call
from deployer.protocol.failure import Failure, Problem
from deployer.protocol.releasing import Deploy, Options, RunResult
from deployer.protocol.reports import Health, HostReport


@pytest.mark.parametrize(
    "message",
    [
        Call(Deploy(Options(now=1.5, secrets=["é\0"]))),
        Answer(
            RunResult("1", HostReport("web1", "deployed", health=Health("u", 200, None, ""), problems=[Problem("x")]))
        ),
        Answer({"@": "calls:Answer", "\udc80": [None]}),
    ],
)
def test_a_message_arrives_as_it_was_sent(message):
    assert wire.decode(io.BytesIO(wire.encode(message, b"blob")).read) == (message, b"blob")


@pytest.mark.parametrize("name", ["stored:replace_file", "link:Link", "programs:tail"])
def test_a_frame_can_name_nothing_but_a_message(name):
    text = json.dumps({"\0": name}).encode()
    with pytest.raises(TypeError, match="not part of the protocol"):
        wire.decode(io.BytesIO(struct.pack(">II", len(text), 0) + text).read)


class StandInPhp:
    def __init__(self, answer):
        self.answer = answer

    def exchange(self, *asked):
        self.asked = asked
        return self.answer


def test_phps_answers_get_their_declared_types():
    # To PHP, an empty dictionary is a list, and a queue named 0 is an index.
    php = StandInPhp([{"count": "3", "ids": {"2": 7}, "more": 1}])
    assert settings.waiting(php, "redis", queues=["0"]) == {"0": settings.Waiting(3, ["7"])}
    assert php.asked == ("settings", "waiting", {"connection": "redis", "queues": ["0"], "all": False}, 60)
    assert [workers.reserved(StandInPhp(answer), "redis", []) for answer in ([], None)] == [{}, None]
    assert app.down(StandInPhp({"secret": None, "retry": 15, "cookie": None})) == app.Maintenance(None, 15, None)


@pytest.mark.parametrize("answer", [None, "text", {"default": "redis"}, {"default": [], "connections": {}}])
def test_an_answer_of_another_shape_is_a_failure_that_names_the_question(answer):
    with pytest.raises(Failure, match="settings:queues is not as expected"):
        settings.queues(StandInPhp(answer))
