"""What a host shows of kills for lack of memory, as plain values."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Place:
    """A slot, and the systemd unit that it runs in: its own, or Supervisor's."""

    slot: str
    file: str = ""
    unit: str = ""
    result: str = ""
    policy: str = ""
    restarts: int = 0
    own_count: int = 0  # Kills in the unit since its start, or in all of its template's since the boot.
    slice_count: int = 0
    killed: list[int] = field(default_factory=list)  # Its processes that ended by SIGKILL, from whomever.
    others_killed: list[int] = field(default_factory=list)  # Those of its manager's other slots.

    @property
    def is_shared(self) -> bool:
        return self.unit != self.slot


@dataclass(frozen=True)
class MemoryKills:
    total: int = 0  # Since the boot.
    uptime: float = 0
    log: list[str] = field(default_factory=list)  # Empty where the kernel's log is closed to us.
    places: list[Place] = field(default_factory=list)
