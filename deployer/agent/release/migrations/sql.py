"""What a piece of SQL changes, in the dialects of MySQL, PostgreSQL and SQLite."""

from __future__ import annotations

import re
from typing import Iterator
from urllib.parse import quote, unquote

from .changes import ALTER, CREATE, DROP, EMPTY, INDEX, QUERY, REBUILD, REBUILD_PREFIX, RENAME, UNKNOWN, UNREAD, Change

_TOKEN = re.compile(
    r"(?P<comment>--[^\n]*|^[ \t]*#[^\n]*|/\*.*?(?:\*/|\Z))"
    # PostgreSQL and SQLite let a string end in a backslash.
    r"|(?P<text>'(?:\\\\|\\'(?![,);]|\s*\Z)|[^'])*')"
    r"|(?P<tag>\$\w*\$)(?P<body>.*?)(?P=tag)"
    r'|(?P<quoted>"[^"]*"|`[^`]*`|\[[\w ]+\])'
    r"|[\w$\0]+|\S",
    re.DOTALL | re.MULTILINE,
)
_NAME = r'"?[\w$%\0-]+(?: \. "?[\w$%\0-]+)*'
_IF = r"(?:if (?:not )?exists )?"
_TABLE = r"(?:table|view)"
_NOT_A_COLUMN = r"(?:index|key|foreign|primary|constraint|check|unique|fulltext|spatial|exclude|system|period)\b"
_FILLED_IN = r"\b(?:default|auto_increment|generated|(?:big|small)?serial|identity|as)\b"
_KEYWORDS = {"add", "drop", "rename", "to", "index", "key", "foreign", "constraint", "unique", "if", "not", "exists"}


def changes(sql: str) -> list[Change]:
    return [change for statement in _statements(sql) for change in _changes(statement)]


def _statements(sql: str) -> Iterator[str]:
    """In lower case, with one space between words, no strings, and each quoted name as `"` and one word."""
    words: list[str] = []
    for token in _TOKEN.finditer(sql):
        if token[0] == ";":
            yield " ".join(words)
            words = []
        elif token["tag"] and words[:1] == ["do"]:
            for statement in _statements(token["body"]):
                yield re.sub(r"^(?:.* )?(?:begin|then|else|loop) (?=alter|drop|create|truncate|exec)", "", statement)
        elif token["text"] or token["tag"]:
            words.append("''")
        elif token["quoted"]:
            words.append('"' + quote(token[0][1:-1].lower(), UNKNOWN).replace(".", "%2E").replace("~", "%7E"))
        elif not token["comment"]:
            words.append(token[0].lower())
    yield " ".join(words)


def _plain(name: str) -> str:
    return unquote(name.replace(" . ", ".").replace('"', ""))


def _names(text: str) -> list[str]:
    return [_plain(name) for name in re.findall(_NAME, text)]


def _listed(text: str) -> list[str]:
    """The parts between the commas that no bracket encloses."""
    parts, depth = [""], 0
    for word in text.split(" "):
        depth += (word == "(") - (word == ")")
        if word == "," and not depth:
            parts.append("")
        else:
            parts[-1] += f" {word}"
    return [part.strip() for part in parts]


def _firsts(text: str) -> list[str]:
    return [name for part in _listed(text) for name in _names(part)[:1]]


def _changes(statement: str) -> list[Change]:
    if found := re.match(rf"create (?:\w+ )?table {_IF}\"?{REBUILD_PREFIX}({_NAME})(.*)", statement):
        return [Change(REBUILD, _plain(found[1]), to=" ".join(_names(found[2])))]
    if re.match(r"(?:create|drop) (?:global )?temp(?:orary)? ", statement):
        return []
    if re.match(r"create (?:(?!table |view )\S+ ){0,12}?(?:function|procedure|trigger|event) ", statement):
        return [Change(QUERY, _plain(name)) for name in re.findall(rf"\bon ({_NAME})", statement)[:1]]
    if found := re.match(rf"create (?:\w+ )?index (.*?)\bon (?:only )?({_NAME})(.*)", statement):
        return _indexes(_plain(found[2]), found[1] + found[3])
    if found := re.match(rf"create (?:\S+ ){{0,12}}?{_TABLE} {_IF}({_NAME})", statement):
        return [Change(CREATE, _plain(found[1])), *_queries(statement[found.end() :])]
    if found := re.match(rf"drop (?:materialized |foreign )?{_TABLE}s? {_IF}(.*)", statement):
        return [Change(DROP, table) for table in _firsts(found[1])]
    if re.match(r"drop (?:schema|database) ", statement):
        return [Change(DROP)]
    if found := re.match(rf"drop index (?:concurrently )?{_IF}({_NAME})(?: on ({_NAME}))?", statement):
        return [Change(INDEX, _plain(found[2] or UNKNOWN), _plain(found[1]))]
    if found := re.match(r"truncate (?:table )?(?:only )?(.*)", statement):
        return [Change(EMPTY, table) for table in _firsts(found[1])]
    if re.match(r"rename tables? ", statement):
        pairs = re.findall(rf"({_NAME}) to ({_NAME})", statement)
        return [Change(RENAME, _plain(old), to=_plain(new)) for old, new in pairs]
    if found := re.match(rf"alter (?:\w+ )?{_TABLE} {_IF}(?:only )?({_NAME}) ?(.*)", statement):
        table, clauses = _plain(found[1]), _listed(found[2])
        # Laravel's change() on PostgreSQL says `set not null` first.
        defaulted = list(map(_plain, re.findall(rf"alter (?:column )?({_NAME}) set default (?!null)", found[2])))
        each = [change for clause in clauses for change in _clause(table, clause)]
        return [change._replace(is_required=False) if change.column in defaulted else change for change in each]
    if re.match(r"(?:(?:alter|drop|create) )?\0|call |exec|prepare |\w+ \S+ .*\bcascade$", statement):
        return [Change(UNREAD)]
    return _queries(statement)


def _queries(statement: str) -> list[Change]:
    return [
        Change(QUERY, _plain(name)) for name in re.findall(rf"(?:^update|\binto|\bfrom|\bjoin) ({_NAME})", statement)
    ]


def _indexes(table: str, text: str) -> list[Change]:
    return [Change(INDEX, table, name) for name in _names(text) if name not in _KEYWORDS]


def _clause(table: str, clause: str) -> list[Change]:
    """One action of an ALTER TABLE."""
    column = rf"(?:column )?{_IF}({_NAME})"
    if re.match(rf"(?:add|drop|rename|alter) {_NOT_A_COLUMN}", clause):
        return _indexes(table, clause)
    if re.match(r"(?:drop|truncate) partition\b", clause):
        return [Change(EMPTY, table)]
    if found := re.match(r"add (?:column )?\( (.*) \)$", clause):
        return [change for each in _listed(found[1]) for change in _clause(table, f"add column {each}")]
    if found := re.match(rf"add {column}(.*)", clause):
        return [Change(CREATE, table, _plain(found[1]), is_required=_is_required(found[2]))]
    if found := re.match(rf"drop {column}", clause):
        return [Change(DROP, table, _plain(found[1]))]
    if found := re.match(rf"rename {column} to ({_NAME})", clause):
        return [Change(RENAME, table, _plain(found[1]), _plain(found[2]))]
    if found := re.match(rf"(?:rename (?:to |as )?|set schema )({_NAME})", clause):
        return [Change(RENAME, table, to=_plain(found[1]))]
    if found := re.match(rf"change {column} ({_NAME})(.*)", clause):
        old, new = _plain(found[1]), _plain(found[2])
        return [Change(RENAME, table, old, new)] if old != new else _clause(table, f"modify {found[1]}{found[3]}")
    if found := re.match(rf"modify {column}(.*)", clause):
        return [Change(ALTER, table, _plain(found[1]), is_required=_is_required(found[2]))]
    if found := re.match(rf"alter {column} (set not null|drop not null|set default)", clause):
        return [Change(ALTER, table, _plain(found[1]), is_required=found[2] == "set not null")]
    if found := re.match(rf"alter {column}", clause):
        return [Change(INDEX, table, _plain(found[1]))]
    return [Change(UNREAD if clause[:1] in ("", UNKNOWN) else QUERY, table)]


def _is_required(definition: str) -> bool:
    outside = definition
    while "(" in outside and (shorter := re.sub(r"\([^()]*\)", "", outside)) != outside:
        outside = shorter
    outside = re.sub(r'"\S+|set default', "", outside)
    return "not null" in outside and not re.search(_FILLED_IN, outside)
