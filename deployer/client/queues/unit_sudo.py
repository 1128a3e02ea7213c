"""Getting root on the hosts for `units --install`. A password goes only to sudo's standard input."""

import sys
from collections.abc import Sequence

from deployer.client.hosts import Host, HostFailure, side_by_side
from deployer.protocol.failure import Problem
from deployer.protocol.queues.units import BecomeRoot
from deployer.transport import prompt

_TRIES = 3
_FIX = "Run it at a terminal, use a stage whose hosts log in as root, or copy the files that `invoke units` prints."


def become_root(hosts: Sequence[Host]) -> None:
    """One answer serves all the hosts that accept it."""
    left, again = _refusing(hosts, None), ""
    for _ in range(_TRIES if sys.stdin and sys.stdin.isatty() else 0):
        names = ", ".join(host.name for host in left)
        typed = prompt.ask(f"{again}sudo password on {names}: ") if left else None
        if not typed:
            break
        left, again = _refusing(left, typed.decode(errors="surrogateescape")), "That was not accepted.\n"
    for host in left:
        message = "sudo did not accept the password." if again else "--install needs root, or a password for sudo."
        raise HostFailure(host.name, Problem(message, _FIX))


def _refusing(hosts: Sequence[Host], password: str | None) -> list[Host]:
    accepted = side_by_side(lambda host: host.call(BecomeRoot(password)), hosts)
    return [host for host, is_root in zip(hosts, accepted, strict=True) if not is_root]
