"""The tables of deploy.toml for the queue tasks."""

from deployer.config.section import Section


class QueueSettings(Section):
    pass
