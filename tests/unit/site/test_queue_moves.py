"""Which queues a change of settings takes the workers away from."""

import pytest

from deployer.agent.php.settings import Connection, Queues
from deployer.agent.release.losses import moves

STOCK = {
    "sync": {"driver": "sync"},
    "redis": {"driver": "redis", "prefix": "app_"},
    "database": {"driver": "database", "database": "app"},
    "sqs": {"driver": "sqs", "prefix": "example"},
    "failover": {"driver": "failover", "members": ["redis", "database"]},
}


def settings(default="redis", **changes):
    connections = {}
    for name in {**STOCK, **changes}:
        if changes.get(name, {}) is not None:
            place = {**STOCK.get(name, {}), **changes.get(name, {})}
            connections[name] = Connection(place, place.pop("queue", "default"), place.pop("members", []))
    return Queues(default, connections)


@pytest.mark.parametrize(
    ("old", "new", "feeds", "left"),
    [
        (settings(), settings(), [], []),
        (settings(), settings(redis={"prefix": "b_"}), [], ["redis prefix: default *"]),
        (settings(), settings(redis={"prefix": "b_"}), [("", "mail,sms")], ["redis prefix: default mail sms *"]),
        (settings(), settings(redis={"queue": "main"}), [], ["redis name: default"]),
        (settings(), settings(redis={"queue": "main"}), [("redis", "main,default")], []),
        (settings(), settings("database"), [], ["redis driver: default *"]),
        (settings(), settings("database"), [("redis", "")], []),
        (settings(), settings("sync"), [], ["redis driver: default *"]),
        (settings("sync"), settings(), [], []),
        (settings(), settings("main", redis=None, main=STOCK["redis"]), [], []),
        (settings(), settings(sqs=None), [], []),
        (settings("sqs"), settings("sqs", sqs={"prefix": "b"}), [], ["sqs prefix: default *"]),
        (settings(), settings(database={"database": "b"}), [], ["database database: *"]),
        (settings(), settings("failover"), [], []),
        (settings("failover"), settings(), [], ["database driver: default *"]),
    ],
)
def test_which_queues_are_left_behind(old, new, feeds, left):
    found = [
        " ".join([move.connection, f"{' '.join(move.parts)}:", *move.queues, *"*" * move.is_whole])
        for move in moves(old, new, feeds)
    ]
    assert found == left
