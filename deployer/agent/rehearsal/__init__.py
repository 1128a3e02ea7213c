"""Trying a release while another one serves: its code, the jobs that wait, its pages and a worker."""

from ...protocol.failure import Failure


class CannotServe(Failure):
    """The trouble is ours, and says nothing about the release."""
