"""When a host must stop, from the notices that it has heard. The link is a stand-in."""

from types import SimpleNamespace

import pytest

from deployer.agent.fleet import Fleet
from deployer.protocol.calls import CANCEL, CLIENT, FAILED, GO, LEFT, SWITCHING, Post
from deployer.protocol.link import CutOff, Link

ALL_GO, FIRST_GO, LAST_GO = ((GO, CLIENT, wave) for wave in (["a", "b"], ["a"], ["b"]))
CANCELLED, B_LEFT, B_FAILED = (CANCEL, CLIENT, "Cancelled."), (LEFT, "b", None), (FAILED, "b", None)
B_SWITCHES = (SWITCHING, "b", None)


@pytest.mark.parametrize(
    ("notices", "is_client_lost", "may_switch", "stops"),
    [
        ([], False, False, False),
        ([], True, False, True),
        ([CANCELLED, ALL_GO], False, False, True),
        ([B_LEFT, ALL_GO], False, False, True),
        ([ALL_GO, CANCELLED], False, True, False),
        ([ALL_GO], True, True, False),
        ([ALL_GO, B_SWITCHES, B_FAILED], False, True, True),
        # A host that was lost after it switched finishes alone. One that was not heard to switch stays behind.
        ([ALL_GO, B_SWITCHES, B_LEFT], False, True, False),
        ([ALL_GO, B_LEFT], False, True, True),
        # A rolling deploy needs the client until its last wave.
        ([FIRST_GO], False, True, False),
        ([FIRST_GO], True, True, True),
        ([FIRST_GO, CANCELLED, LAST_GO], False, True, True),
        ([FIRST_GO, LAST_GO], True, True, False),
    ],
)
def test_whether_host_a_may_switch_and_whether_it_stops(notices, is_client_lost, may_switch, stops):
    link = SimpleNamespace(lost=False, close_pipe=lambda: None)
    fleet = Fleet(link, "a", ["a", "b"])
    for name, host, data in notices:
        fleet.on_post(Post(name, host, data))
    link.lost = is_client_lost
    assert (fleet.committed, bool(fleet.trouble())) == (may_switch, stops)
    fleet.retreat()
    assert not fleet.trouble()


def test_a_plan_goes_on_when_another_host_finished_before_it_began():
    link = Link(bytes, print, 60, print)
    fleet = Fleet(link, "a", ["a", "b"])
    b_left = Post(LEFT, "b", None)
    fleet.on_post(b_left)
    with pytest.raises(CutOff):
        link.send({})
    fleet.stand_alone()
    fleet.on_post(b_left)
    link.send({})
