"""The Invoke tasks: flags in, report out. `from deployer.tasks import *` gives all of them."""

from deployer.tasks.database import db_dump
from deployer.tasks.environment import env_diff, env_pull, env_push, env_set, env_unset
from deployer.tasks.executing import artisan, run, shell
from deployer.tasks.queues import *
from deployer.tasks.queues import __all__ as _queue_tasks
from deployer.tasks.releasing import deploy, down, lock, plan, rehearse, releases, rollback, unlock, up, verify
from deployer.tasks.restarting import restart
from deployer.tasks.setting_up import assets, config, init

__all__ = [
    "artisan",
    "assets",
    "config",
    "db_dump",
    "deploy",
    "down",
    "env_diff",
    "env_pull",
    "env_push",
    "env_set",
    "env_unset",
    "init",
    "lock",
    "plan",
    "rehearse",
    "releases",
    "restart",
    "rollback",
    "run",
    "shell",
    "unlock",
    "up",
    "verify",
]
__all__ += _queue_tasks
