"""Where this machine keeps what it can always work out again."""

from deployer.config.locate import cache_file

__all__ = ["cache_file"]
