"""The records that the lab app's jobs leave."""

import json
from dataclasses import dataclass

RECORDS = "/var/lib/lab/jobs.jsonl"


@dataclass(frozen=True)
class JobRun:
    """One attempt at a job. `end` and `actual` are None while it runs, and for ever if it was killed."""

    id: str
    release: str
    pid: int
    host: str
    start: float
    asked: float
    end: float | None
    actual: float | None

    @property
    def complete(self) -> bool:
        return self.actual is not None and self.actual >= self.asked


def parse_runs(text: str) -> list[JobRun]:
    # Whatever follows the last newline is still being written.
    records = [json.loads(line) for line in text.split("\n")[:-1]]
    ends = {record["run"]: (record["at"], record["actual"]) for record in records if record["event"] == "end"}
    return [
        JobRun(r["id"], r["release"], r["pid"], r["host"], r["at"], r["asked"], *ends.get(r["run"], (None, None)))
        for r in records
        if r["event"] == "start"
    ]
