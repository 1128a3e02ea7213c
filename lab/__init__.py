"""Throwaway Laravel servers in containers, for the tests, the demo and the benchmarks. See docs/contributing/lab.md."""

from lab.network import Lab
from lab.project import Project
from lab.proxy import DelayProxy
from lab.server import Server
from lab.system import LabError, wait_until
from lab.traffic import Traffic
from lab.workers import CURRENT, HORIZON, SITE, WORKER

__all__ = [
    "CURRENT",
    "HORIZON",
    "SITE",
    "WORKER",
    "DelayProxy",
    "Lab",
    "LabError",
    "Project",
    "Server",
    "Traffic",
    "wait_until",
]
