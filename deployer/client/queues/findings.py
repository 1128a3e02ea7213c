"""What `doctor` returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from deployer.protocol.queues.snapshot import Finding

_ORDER = ("error", "warning", "info")


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]

    @property
    def exit_code(self) -> int:
        return int(any(finding.severity == "error" for finding in self.findings))

    def as_dict(self) -> dict[str, object]:
        return asdict(self)


def ranked(findings: Iterable[Finding], ignored: Iterable[str]) -> list[Finding]:
    """Each once, the gravest first."""
    kept = [finding for finding in dict.fromkeys(findings) if finding.id not in ignored]
    return sorted(kept, key=lambda finding: _ORDER.index(finding.severity))
