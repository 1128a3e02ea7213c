"""Zero-downtime Laravel deploys that prove every queue worker runs the new release."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deployer.api import Failure, Report, connections, deploy, rehearse, rollback, status, verify

__version__ = "0.1.0"
__all__ = ["Failure", "Report", "connections", "deploy", "rehearse", "rollback", "status", "verify"]


def __getattr__(name: str) -> object:
    """The API is loaded on first use, so that listing the tasks stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'deployer' has no attribute {name!r}")
    from deployer import api

    return getattr(api, name)
