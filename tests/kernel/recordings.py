"""What doctor must say of each fault: on the real server, and of the snapshot that was recorded there."""

import re
from pathlib import Path

SNAPSHOTS = Path(__file__).parent / "snapshots"
EXPECTED = {
    "other-killed-log-closed": (
        "oom-kill",
        r"info on web1: The kernel has killed 1 process .* cannot read which\. See them .*systemd-journal.*",
    ),
    "other-killed": (
        "oom-kill",
        r"info on web1: The kernel killed other processes .*: tail \(pid \d+ of other\.service\) \d+ \w+ ago\. If .*",
    ),
    "unit-killed-log-closed": (
        "oom-kill",
        r"warning on web1: The kernel has killed 2 processes .* Workers of plain\.service may be among them\. .*",
    ),
    "unit-killed": (
        "oom-kill",
        r"warning on web1: The kernel killed for lack of memory: php \(pid \d+ of plain\.service\) \d+ \w+ ago"
        r" at its memory limit\. Raise MemoryMax for plain\.service, .*"
        r"info on web1: [^,]*other\.service[^,]*, workers.*",
    ),
    "instance-killed-log-closed": (
        "oom-kill",
        r"warning on web1: A process of queue-worker@\*\.service was killed for lack of memory\. .*",
    ),
    "supervisor-stopped-log-closed": (
        "oom-kill",
        r"warning on web1: A process of supervisor\.service was killed .*OOMPolicy=continue.*",
    ),
    "supervisor-back-log-closed": (
        "oom-kill",
        r"warning on web1: The kernel has killed 1 process .* Workers of supervisor\.service may be among them\. .*",
    ),
    "supervisor-back": (
        "oom-kill",
        r"warning on web1: The kernel killed for lack of memory: php \(pid \d+ of worker:worker_0\d\) \d+ \w+ ago"
        r" when the host ran out\. Run fewer workers, .*OOMPolicy=continue.*",
    ),
    "horizon-child-killed": (
        "oom-kill",
        r"warning on web1: The kernel killed for lack of memory: php[\d.]* \(pid \d+ of supervisor\.service\)"
        r"(?!.*OOMPolicy).*",
    ),
    "clock-ahead": ("clock-drift", r"warning on web1: The clock of web1 is 5 min ahead of web2's.*"),
}


def check(found, id, pattern):
    assert re.fullmatch(pattern, found.get(id, "").strip(), re.DOTALL), found
