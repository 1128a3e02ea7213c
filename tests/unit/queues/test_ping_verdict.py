import pytest

from deployer.agent.php.ping import Pong
from deployer.agent.steps.ping import Echo, judge
from deployer.protocol.failure import Failure


@pytest.mark.parametrize(
    ("echo", "is_to_blame", "expected"),
    [
        (Echo(Pong("a", "new", 1)), True, "proven"),
        (Echo(Pong("a", "old", 1)), True, "unproven"),
        (Echo(excuse="the queue is paused"), True, "unproven"),
        (Echo(), True, "roll back"),
        (Echo(), False, "unproven"),
        (Echo(excuse="other jobs wait before it", error="Error"), True, "roll back"),
        (Echo(error="Error"), False, "unproven"),
    ],
)
def test_only_the_releases_own_fault_rolls_it_back(echo, is_to_blame, expected):
    try:
        verdict = "unproven" if judge(echo, "redis:default", "new", is_to_blame) else "proven"
    except Failure:
        verdict = "roll back"
    assert verdict == expected
