"""What schedule.php knows."""

from __future__ import annotations

from ....protocol.queues.schedule import Schedule
from ..edge import Php, question


@question("queues/schedule")
def schedule(php: Php) -> Schedule: ...
