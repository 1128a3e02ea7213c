"""The Invoke tasks: flags in, report out. `from deployer.tasks import *` gives all of them."""

from deployer.tasks import queues as _queues
from deployer.tasks.queues import *
from deployer.tasks.releasing import deploy, down, lock, releases, rollback, unlock, up, verify

__all__ = ["deploy", "down", "lock", "releases", "rollback", "unlock", "up", "verify"]
__all__ += _queues.__all__
