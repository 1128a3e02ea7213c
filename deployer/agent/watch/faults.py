"""One failure of a request, a job or a poll, and what kind of cause it has."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

from ...protocol import cuts

REQUEST, JOB, POLL = "request", "job", "poll"
# In place of an exception's class: the worker ended while it ran the job, or crashed just after it.
DIED_IN, DIED_AFTER = "The worker died in it", "The worker died after it"

# A cached route's closure runs from a path that holds its code.
CLOSURE = r"(?:laravel-serializable-)?closure://"

_PHP_ERROR = re.compile(r"\w*Error$|Symfony\\.*\\FatalError$")
_EXHAUSTED = re.compile(r"Allowed memory size|Out of memory|Maximum execution time")
# SQLite's words, then MySQL's, then PostgreSQL's and SQL Server's.
_SCHEMA = re.compile(
    r"(?:no such (?:column|table): |has no column named )\"?([\w.]+)"
    r"|Unknown column '([^']+)'|(?:Table|Field) '([^']+)' doesn't (?:exist|have a default)"
    r"|(?:column|relation) \"?([\w.]+)\"? (?:of relation \S+ )?does not exist|Invalid (?:column|object) name '([^']+)'"
)
_OUTAGE = re.compile(
    r"(Connect|Connection|Transport|Network|Server|Timeout|Redis)\w*Exception: |cURL error"
    r"|connection (refused|reset|closed|lost)|(could not|failed to|unable to|cannot) (connect|resolve)|getaddrinfo"
    r"|timed out|gone away|went away|too many (connections|requests)|rate limit"
    r"|unavailable|is down|outage|unreachable|bad gateway"
    r"|HTTP request failed|(status|code|HTTP|HTTP/[\d.]+|returned|answered):? (429|5\d\d)\b"
    r"|database is locked|deadlock|lock wait timeout|no space left",
    re.IGNORECASE,
)


class Fault(NamedTuple):
    """Of a chain of exceptions it has the first, which caused the others."""

    what: str
    name: str  # The route or the job. A log names neither.
    kind: str  # The exception's class.
    message: str = ""
    frames: Sequence[tuple[str, int]] = ()  # Where it was thrown, then each caller.
    at: float = 0
    id: str = ""  # Of the job, which may be tried many times.
    functions: Sequence[str] = ()  # The innermost three, since the first may be PHP's own, or Laravel's handler.

    @property
    def cause(self) -> tuple[str, str]:
        """What it has in common with others of its kind, whichever release, line or record they were about."""
        message = re.split(r" \((?:Connection|SQL|View): |\n", self.message)[0]
        return self.kind, re.sub(r"\S*[/@\d]\S*", "#", message)[:200] + self.missing_from_schema

    @property
    def is_death(self) -> bool:
        return self.kind in (DIED_IN, DIED_AFTER)

    @property
    def is_php_error(self) -> bool:
        return bool(_PHP_ERROR.match(self.kind)) and not _EXHAUSTED.search(self.message)

    @property
    def missing_from_schema(self) -> str:
        """The table or column that the database and the code disagree about."""
        found = _SCHEMA.search(self.message) if "SQLSTATE" in self.message else None
        return next(filter(None, found.groups())).rpartition(".")[2] if found else ""

    @property
    def is_outage(self) -> bool:
        return bool(_OUTAGE.search(f"{self.kind}: {self.message}"))

    @property
    def is_of_an_earlier_attempt(self) -> bool:
        return self.kind.endswith("MaxAttemptsExceededException")

    @property
    def tells_of_a_death(self) -> bool:
        """As a failed job's record does, when the job had ended its worker."""
        return self.is_of_an_earlier_attempt or self.kind.endswith(("TimeoutExceededException", "FatalError"))

    def describe(self, directory: str) -> str:
        """With the innermost place that is the app's own."""
        inside = [(path[len(directory) + 1 :], line) for path, line in self.frames if path.startswith(f"{directory}/")]
        own = [f" at {path}:{line}" for path, line in inside if not re.match(r"vendor/|artisan$|public/index", path)]
        message = cuts.beginning(self.message.replace(f"{directory}/", "").partition("\n")[0], 300)
        return f"{self.kind}{': ' if message else ''}{message}{own[0] if own else ''}"
