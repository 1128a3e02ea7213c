"""What a migration does to a database, as far as its code or its SQL shows."""

from __future__ import annotations

from typing import NamedTuple

# Stands in a name, or in SQL, for what only running the code would show.
UNKNOWN = "\0"

CREATE, DROP, RENAME, ALTER = "create", "drop", "rename", "alter"
INDEX = "index"  # An index or a constraint is made or dropped. `column` is its name, or one of its columns.
QUERY = "query"  # Rows are read or written.
EMPTY = "empty"  # TRUNCATE.
REBUILD = "rebuild"  # SQLite copies the table. `to` has the words of the copy's definition.
REBUILD_PREFIX = "__temp__"
UNREAD = "unread"  # Code or SQL that could do anything.


class Change(NamedTuple):
    """Names are in lower case. Without a `column`, it is the table or view itself that changes."""

    action: str
    table: str = UNKNOWN
    column: str = ""
    to: str = ""
    # Whether an insert must name the column. None after a `change()` that does not say.
    is_required: bool | None = False
    connection: str = ""
    is_prefixed: bool = False  # Laravel will put the connection's prefix before the table's name.

    @property
    def name(self) -> str:
        table = "a table" if UNKNOWN in self.table else self.table
        if not self.column:
            return table
        if UNKNOWN in self.column:
            return f"a column of {table}"
        return f"the column {self.column}" if UNKNOWN in self.table else f"{table}.{self.column}"


class Reading(NamedTuple):
    changes: tuple[Change, ...] = ()
    words: frozenset[str] = frozenset()  # Every word that could be a table's or a column's name.
    # Those of its queries, if it writes rows.
    moved: frozenset[str] = frozenset()
    marker: str = ""  # "before" or "after"
    fills_rows: bool = False  # It may insert or update some, which the new release may need.
    uses_unnamed_tables: bool = False  # Through a package's class, or a relation.
