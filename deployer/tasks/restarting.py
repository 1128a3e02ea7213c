"""Restarting the workers without a deploy."""

from deployer.tasks.command import Call, command, number
from deployer.tasks.releasing import LOCK_WAIT


@command(
    changes=True,
    pool="Only this Supervisor program, systemd unit or command.",
    force="Kill the workers that hang, after naming the jobs that they hold.",
    lock_wait=LOCK_WAIT,
)
def restart(call: Call, pool: str | None = None, force: bool = False, lock_wait: str = "0") -> int:
    """Restart the workers and daemons on the live release, and prove them. Running jobs finish."""
    from deployer.client.restart import restart
    from deployer.protocol.restart import Restart

    request = Restart(pool and pool.strip(), force, number("lock-wait", lock_wait))
    return call.show(restart(call.project, call.progress, request))
