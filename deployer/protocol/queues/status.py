"""The first request of `status` and `doctor`. It is sent before the many classes of its answer are loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..calls import Request

if TYPE_CHECKING:
    from .snapshot import Snapshot  # noqa: F401


@dataclass
class ReadHost(Request["Snapshot"]):
    deep: bool  # Also the evidence that only `doctor` needs.
    is_alone: bool = False  # No other host can share its stores, so it reads them at once.
    asks_live_app = True


@dataclass
class ReadClock(Request[float]):
    pass
