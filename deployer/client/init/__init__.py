"""`init`: reading an app and its servers, and writing the files that a first deploy needs."""

from deployer.client.init.steps import Wishes, start

__all__ = ["Wishes", "start"]
