"""Reading a migration, and the app's code and SQL files that it reaches, for what it changes. It is never run."""

from __future__ import annotations

import json
import posixpath
import re
from typing import Callable, NamedTuple, Sequence

from . import sql
from .changes import ALTER, CREATE, DROP, EMPTY, INDEX, QUERY, RENAME, UNKNOWN, UNREAD, Change, Reading
from .following import Follower, Scope, Value
from .syntax import PhpFile

_MARKER = re.compile(r"deployer:\s*(before|after)[-_ ]switch", re.IGNORECASE)
_TYPES = re.compile(
    r"(unsigned)?(tiny|small|medium|big)?integer|(tiny|medium|long)?text|char|string|float|double|(unsigned)?decimal"
    r"|boolean|enum|set|jsonb?|date|(datetime|time|timestamp)(tz)?|year|binary|(foreign)?(uuid|ulid)|foreignid"
    r"|ipaddress|macaddress|geometry|geography|point|polygon|vector|unsignedfloat|unsigneddouble"
)
_FILLED_IN = ("nullable", "default", "usecurrent", "autoincrement", "storedas", "virtualas", "generatedas")
# The columns of Blueprint's shorthands, each of which an insert may leave out.
_SHORTHANDS = {"timestamps": ("created_at", "updated_at"), "softdeletes": ("deleted_at",), "id": ("id",)}
_SHORTHANDS.update(datetimes=_SHORTHANDS["timestamps"], remembertoken=("remember_token",))
_INDEXES = re.compile(r"(drop|rename)?(primary|unique|index|fulltext|spatialindex|foreign|rawindex|vectorindex)")
_SQL_METHODS = ("statement", "unprepared", "affectingstatement", "exec", "executestatement")
_WRITES = re.compile(
    r"(insert|update|upsert|delete|save|create|increment|decrement|attach|sync|(first|force)\w*create|forcedelete)\w*"
)
_PACKAGE_CLASS = re.compile(r"(?!Illuminate\\|Carbon\\|Symfony\\|Doctrine\\|Ramsey\\)\w+\\")
_UNREAD_CLASSES = ("Artisan", "Process")
_UNREAD_FUNCTIONS = ("exec()", "shell_exec()", "system()", "passthru()", "eval()")
_HOUSEKEEPING = re.compile(r"\b(cache|clear|optimize|restart|terminate)\b")  # Such a command writes no rows.


class _Connection(NamedTuple):
    """The DB facade or one of its connections, or the schema builder of that."""

    name: str
    is_schema: bool


class _Query(NamedTuple):
    tables: Sequence[Change]


class _Blueprint(NamedTuple):
    tables: Sequence[Change]


class _Columns(NamedTuple):
    """Where in the list of changes they are, for the modifiers that follow."""

    places: range


class Reader:
    """`read` gives a file of the release by its path, or None."""

    def __init__(self, read: Callable[[str], str | None]) -> None:
        self._read = read
        try:
            roots = json.loads(read("composer.json") or "{}").get("autoload", {}).get("psr-4", {})
            self._roots = {prefix: [paths] if isinstance(paths, str) else paths for prefix, paths in roots.items()}
        except (ValueError, AttributeError):  # Composer says what is wrong with it.
            self._roots = {}

    def __call__(self, path: str) -> Reading:
        file, laravel = PhpFile(path, self._read(path) or ""), _Laravel(self._read, self._locate)
        try:
            laravel.follow(file)
        except RecursionError:
            laravel.has_given_up = True
        marker = _MARKER.search("\n".join(file.comments))
        changes = [*laravel.changes, *([Change(UNREAD)] if laravel.has_given_up else [])]
        moved = _words(laravel.words_of_queries + laravel.properties) if laravel.writes else frozenset()
        words, moment = _words(laravel.words + laravel.properties), marker[1].lower() if marker else ""
        return Reading(tuple(changes), words, moved, moment, laravel.fills_rows, laravel.uses_unnamed_tables)

    def _locate(self, name: str) -> list[str]:
        prefixes = filter(name.startswith, self._roots)
        found = [(path, name[len(prefix) :]) for prefix in prefixes for path in self._roots[prefix]]
        return [posixpath.normpath(f"{path or '.'}/{rest}.php".replace("\\", "/")) for path, rest in found]


def _words(texts: Sequence[str]) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", " ".join(texts).lower()))


def _snake(class_name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", class_name.rpartition("\\")[2]).lower()


def _plural(word: str) -> str:
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh)$", r"\1e", word)) + "s"


def _is_framework(receiver: Value) -> bool:
    """Such as Cache, Storage or Carbon, whose methods have the names of a query's."""
    return bool(receiver.class_name) and not _PACKAGE_CLASS.match(receiver.class_name)


class _Laravel(Follower):
    """What the calls into the framework mean."""

    def __init__(self, read: Callable[[str], str | None], locate: Callable[[str], Sequence[str]]) -> None:
        super().__init__(read, locate)
        self.changes: list[Change] = []
        self.writes = self.fills_rows = self.uses_unnamed_tables = False
        self.words_of_queries: list[str] = []
        self._connection = ""

    def follow(self, file: PhpFile) -> None:
        migration = self.instance_of(file)
        named = self.call_own(migration, "getconnection", []) or self.member(migration, "connection")
        self._connection = self._connection_in([named])
        self.call_own(migration, "__construct", [])
        if self.call_own(migration, "up", []) is None:  # A package's class has it, and may call anything here.
            self.has_given_up = bool(file.bases) and file.bases[-1].rpartition("\\")[2] != "Migration"
            for name in [name for name in file.functions if name not in ("down", "__construct")]:
                self.call_own(migration, name, [])

    def call_unknown(self, receiver: Value, method: str, arguments: Sequence[Value], scope: Scope) -> Value:
        short = receiver.class_name.rpartition("\\")[2]
        facade = _Connection(self._connection, short == "Schema") if short in ("DB", "Schema") else None
        meaning = receiver.meaning or facade
        if isinstance(meaning, _Columns):
            self._modify(meaning.places, method, arguments)
            return receiver
        if isinstance(meaning, _Blueprint) or re.fullmatch(r"dropcolumn|renamecolumn", method):
            unknown = [Change(QUERY, connection=self._connection)]
            return self._blueprint(meaning.tables if isinstance(meaning, _Blueprint) else unknown, method, arguments)
        connection, is_schema = meaning if isinstance(meaning, _Connection) else (self._connection, None)
        if method == "connection" and is_schema is not None:
            return Value(meaning=_Connection(self._connection_in(arguments), is_schema))
        if method in ("getschemabuilder", "getconnection", "getpdo"):
            return Value(meaning=_Connection(connection, method == "getschemabuilder"))
        has_blueprint = method in ("create", "table") and any(argument.closure for argument in arguments[1:])
        if is_schema or has_blueprint or re.fullmatch(r"drop(ifexists|all\w+)?|rename", method):
            self._schema(connection, method, arguments)
            return Value()
        if method in _SQL_METHODS or (is_schema is False and method in ("select", "insert", "update", "delete")):
            self._sql(connection, arguments[:1])
            return Value()
        if short in ("File", "Storage") and method == "get" and arguments:
            return self.file_contents(arguments[0])
        if method in ("dispatchsync", "dispatchnow", "dispatch_sync()", "dispatch_now()"):
            for job in filter(None, (value.instance for value in (receiver, *arguments))):
                self.call_own(job, "handle", [])
        if short in _UNREAD_CLASSES or method in _UNREAD_FUNCTIONS:
            self.has_given_up = True
            self.fills_rows |= not (arguments and all(map(_HOUSEKEEPING.search, arguments[0].texts)))
        self.uses_unnamed_tables |= not receiver.instance and bool(_PACKAGE_CLASS.match(receiver.class_name))
        if method == "table" and arguments:
            meaning = _Query(self._tables(QUERY, connection, arguments[0]))
            self.changes += meaning.tables
        elif receiver.instance and receiver.class_name and not method.startswith("dispatch"):  # An Eloquent model.
            table = self.member(receiver.instance, "table")
            table = Value((_plural(_snake(short)),)) if UNKNOWN in table.texts else table
            meaning = _Query(self._tables(QUERY, connection, table))
            self.changes += meaning.tables
        return self._query(receiver, meaning, method, arguments, scope)

    def _query(self, receiver: Value, meaning: object, method: str, arguments: Sequence[Value], scope: Scope) -> Value:
        if _WRITES.fullmatch(method):
            self.writes = True
            self.fills_rows |= "delete" not in method and (isinstance(meaning, _Query) or not _is_framework(receiver))
            self.uses_unnamed_tables |= not (isinstance(meaning, _Query) or _is_framework(receiver))
        before = len(self.words)
        answer = super().call_unknown(receiver, method, arguments, scope)
        if isinstance(meaning, _Query) or _WRITES.fullmatch(method):
            self.words_of_queries += [text for each in arguments for text in each.texts + each.keys]
            self.words_of_queries += self.words[before:]
        if isinstance(meaning, _Query):
            self.words_of_queries += [change.table for change in meaning.tables]
            self.changes += [table._replace(action=EMPTY) for table in meaning.tables if method == "truncate"]
            return Value(meaning=meaning)
        return Value(arguments[0].texts) if method == "raw" and arguments else answer

    def _connection_in(self, arguments: Sequence[Value]) -> str:
        """One that the config names is nearly always the default."""
        names = [text for value in arguments[:1] for text in value.texts if UNKNOWN not in text and text != "null"]
        return names[0] if names else self._connection

    def _tables(self, action: str, connection: str, names: Value) -> list[Change]:
        return [
            Change(action, name.lower().partition(" as ")[0], connection=connection, is_prefixed=True)
            for name in names.texts
        ]

    def _sql(self, connection: str, arguments: Sequence[Value]) -> None:
        for text in (text for argument in arguments for text in argument.texts):
            found = sql.changes(text)
            self.changes += [change._replace(connection=connection) for change in found]
            self.words.append(text)
            for statement in re.findall(r"(?is)(?:^|;)\s*((?:insert|update|replace)\b[^;]*)", text):
                self.writes = self.fills_rows = True
                self.words_of_queries.append(statement)

    def _schema(self, connection: str, method: str, arguments: Sequence[Value]) -> None:
        first, second = (*arguments, Value(), Value())[:2]
        tables = self._tables(QUERY, connection, first)
        if method in ("create", "drop", "dropifexists"):
            self.changes += self._tables(CREATE if method == "create" else DROP, connection, first)
        elif method.startswith(("dropall", "dropdatabase")):
            self.changes.append(Change(DROP, connection=connection))
        elif method in ("rename", "dropcolumns"):
            self._blueprint(tables, "rename" if method == "rename" else "dropcolumn", [second])
        # The columns of a table that is being made are nobody's concern.
        for argument in arguments:
            self.call_closure(argument, [Value(meaning=_Blueprint([] if method == "create" else tables))])

    def _blueprint(self, tables: Sequence[Change], method: str, arguments: Sequence[Value]) -> Value:
        first, second = (*arguments, Value(), Value())[:2]
        start = len(self.changes)

        def record(action: str, columns: Sequence[str], to: str = "", is_required: bool = False) -> None:
            for table in tables:
                self.changes += [
                    table._replace(action=action, column=column.lower(), to=to.lower(), is_required=is_required)
                    for column in columns
                ]

        if method.startswith("foreign"):  # constrained() goes by the column's name, or the model's.
            self.words += [_plural(re.sub("_(id|uuid|ulid)$", "", _snake(text))) for text in first.texts]
            self.words += self.member(first.instance, "table").texts
        action, name = (DROP, method[4:]) if method.startswith("drop") else (CREATE, method)
        shorthand = re.sub(r"^nullable|(tz|(?<=deletes)datetime)$", "", name)
        if _INDEXES.fullmatch(method):
            record(INDEX, [text for argument in arguments for text in argument.texts] or [UNKNOWN])
        elif method in ("drop", "dropifexists"):
            record(DROP, [""])
        elif method == "rename":
            record(RENAME, [""], (*first.texts, UNKNOWN)[0])
        elif method == "renamecolumn":
            record(RENAME, first.texts, (*second.texts, UNKNOWN)[0])
        elif method in ("dropcolumn", "dropconstrainedforeignid"):
            record(DROP, [text for argument in arguments for text in argument.texts])
        elif name.endswith("morphs"):
            columns = [f"{text}_{part}" for text in first.texts for part in ("id", "type")]
            record(action, columns, is_required=action == CREATE and "nullable" not in name)
        elif name.endswith("foreignidfor"):
            columns = list(second.texts) if len(arguments) > 1 else [f"{_snake(text)}_id" for text in first.texts]
            record(action, columns, is_required=action == CREATE)
        elif shorthand in _SHORTHANDS:
            record(action, first.texts if arguments and shorthand in ("id", "softdeletes") else _SHORTHANDS[shorthand])
        elif method == "addcolumn":
            record(CREATE, second.texts, is_required=len(arguments) < 3)
        elif any(argument.closure for argument in arguments):  # after(), when()
            for argument in arguments:
                self.call_closure(argument, [Value(meaning=_Blueprint(tables))])
        elif action == DROP:  # A macro.
            record(DROP, [UNKNOWN])
        elif not re.fullmatch(r"engine|charset|collation|comment|temporary|innodb|get\w+", method):
            counts_up = bool(method.endswith("integer") and second.texts == ("true",))
            record(CREATE, first.texts, is_required=bool(_TYPES.fullmatch(method)) and not counts_up)
        return Value(meaning=_Columns(range(start, len(self.changes))))

    def _modify(self, places: range, modifier: str, arguments: Sequence[Value]) -> None:
        is_off = bool(arguments) and arguments[0].texts == ("false",) and modifier == "nullable"
        for place in places:
            change = self.changes[place]
            if change.action not in (CREATE, ALTER):
                continue
            # `to` remembers that nullable(false) was said.
            if is_off:
                change = change._replace(to="required", is_required=change.is_required is not False)
            elif modifier in _FILLED_IN:
                change = change._replace(is_required=False)
            elif modifier == "change":
                change = change._replace(action=ALTER, is_required=change.is_required and (bool(change.to) or None))
            self.changes[place] = change
