"""A database as the live release knows it, and what each change would mean to that release."""

from __future__ import annotations

from typing import Callable, NamedTuple, Tuple

from ...php.database import Database
from .changes import ALTER, CREATE, DROP, REBUILD, REBUILD_PREFIX, RENAME, UNKNOWN, Change

# What a change means. The last three are kept in the history, and make a rollback across it need --yes.
NOTHING, NEEDED, DROPS, RENAMES, REQUIRES = "nothing", "needed", "drops", "renames", "requires"

_Key = Tuple[str, str, str]


class Effect(NamedTuple):
    change: Change
    meaning: str = NOTHING
    breaks_both: str = ""  # Why it does.
    is_absent: bool = False  # What it drops was not found.


class Schema:
    """Follows the changes in their order. What they make is new, and the live release cannot miss it."""

    def __init__(self, describe: Callable[[str], Database]) -> None:
        self._describe = describe
        self._databases: dict[str, Database] = {}
        self._new: set[_Key] = set()
        self._gone: set[_Key] = set()
        self._required: dict[_Key, bool] = {}
        self._rebuilding = ""

    def resolve(self, change: Change) -> Change:
        """With the names that the database has."""
        database = self._database(change.connection)
        prefix = database.prefix.lower() if change.is_prefixed else ""
        table = UNKNOWN if UNKNOWN in change.table else prefix + change.table
        last = table.rpartition(".")[2]
        table = last if table not in database.tables and last in database.tables else table
        to = "" if change.action not in (RENAME, REBUILD) else change.to if change.column else prefix + change.to
        column = UNKNOWN if UNKNOWN in change.column else change.column
        is_required = database.is_strict and change.is_required
        return Change(change.action, table, column, to, is_required, database.name)

    def is_new(self, change: Change) -> bool:
        return not self._new.isdisjoint([_key(change), _key(change._replace(column=""))])

    def apply(self, change: Change) -> list[Effect]:
        change = self.resolve(change)
        if self._rebuilding and change.table in (self._rebuilding, REBUILD_PREFIX + self._rebuilding):
            if change.table != self._rebuilding and change.action in (DROP, RENAME):
                self._rebuilding = ""
            return []
        if change.action == REBUILD:
            self._rebuilding = change.table
            columns = self._database(change.connection).tables.get(change.table, {})
            left_out = [change._replace(action=DROP, column=name) for name in columns if name not in change.to.split()]
            return [self._drop(each) for each in left_out if _key(each) not in self._gone]
        act = {CREATE: self._create, DROP: self._drop, RENAME: self._rename, ALTER: self._alter}.get(change.action)
        return [act(change) if act else Effect(change)]

    def forget_drops(self) -> None:
        """A failed migration was undone, and may make them again."""
        self._gone.clear()
        self._rebuilding = ""

    def _database(self, connection: str) -> Database:
        if connection not in self._databases:
            database = self._databases[connection] = self._describe(connection)
            self._databases.setdefault(database.name, database)
        return self._databases[connection]

    def _exists(self, change: Change) -> bool:
        columns = self._database(change.connection).tables.get(change.table)
        is_there = columns is not None and change.column in ("", *columns) and _key(change) not in self._gone
        return is_there or _key(change) in self._required

    def _is_required(self, change: Change) -> bool:
        database = self._database(change.connection)
        tables = database.tables if database.is_strict else {}
        candidates = tables.values() if change.table == UNKNOWN else [tables.get(change.table, {})]
        return self._required.get(_key(change), any(columns.get(change.column) for columns in candidates))

    def _is_in_new_table(self, change: Change) -> bool:
        return self.is_new(change._replace(column=""))

    def _create(self, change: Change) -> Effect:
        key = _key(change)
        if self._exists(change) and not self._is_in_new_table(change):  # It is behind a hasTable() or a hasColumn().
            return Effect(change, NEEDED if not change.column else NOTHING)
        was_dropped = key in self._gone
        if UNKNOWN not in key:
            self._new.add(key)
            self._required[key] = bool(change.is_required)
        if was_dropped:
            return Effect(change, DROPS, f"drops {change.name} and creates it again")
        if change.is_required and not self._is_in_new_table(change):
            return Effect(change, REQUIRES, f"adds {change.name}, which is required and has no default")
        return Effect(change, NEEDED)

    def _drop(self, change: Change) -> Effect:
        key, is_new, is_required = _key(change), self.is_new(change), self._is_required(change)
        is_absent = not self._exists(change) and UNKNOWN not in key
        self._new.discard(key)
        self._required.pop(key, None)
        if is_new and not (is_required and not self._is_in_new_table(change)):
            return Effect(change)
        if not is_absent and UNKNOWN not in key:
            self._gone.add(key)
        why = f"drops {change.name}, which is required and has no default" if is_required else ""
        return Effect(change, DROPS, why, is_absent)

    def _rename(self, change: Change) -> Effect:
        renamed = change._replace(column=change.to) if change.column else change._replace(table=change.to)
        self._required[_key(renamed)] = self._is_required(change)
        if self.is_new(change):
            self._new.discard(_key(change))
            self._required.pop(_key(change), None)
            self._new.add(_key(renamed))
            return Effect(change, NEEDED)
        self._gone.add(_key(change))
        return Effect(change, RENAMES, f"renames {change.name}")

    def _alter(self, change: Change) -> Effect:
        was_required, is_required = self._is_required(change), change.is_required
        if is_required is None:
            is_required = was_required or not self._database(change.connection).change_keeps_modifiers
        is_tighter = is_required and not was_required and self._exists(change)
        self._required[_key(change)] = is_required
        if is_tighter and not self._is_in_new_table(change):
            return Effect(change, REQUIRES, f"makes {change.name} required, with no default")
        return Effect(change, NEEDED)


def _key(change: Change) -> _Key:
    return change.connection, change.table, change.column
