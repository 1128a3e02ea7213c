"""PHP source as a tree of tokens and brackets, and what one file declares."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

NAME, VARIABLE, TEXT, OPERATOR = "name", "variable", "text", "operator"
_DEEPEST = 60
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    r"(?P<gap>\s+|\?>.*?(?:<\?(?:php)?|\Z))"
    r"|(?P<comment>/\*.*?(?:\*/|\Z)|(?://|#(?!\[))[^\r\n]*)"
    r"|<<<[ \t]*(?P<quote>['\"]?)(?P<label>\w+)(?P=quote)\r?\n(?P<heredoc>.*?)^[ \t]*(?P=label)\b"
    r"|'(?P<single>[^'\\]*(?:\\.[^'\\]*)*)'"
    r'|"(?P<double>(?:\{\$[^{}\n]*\}|[^"\\]|\\.)*)"'
    r"|(?P<variable>\$\w+)|(?P<name>[\w\\]+)|\?->|->|::|=>|[=!<>]==?|\.=|\?\?|.",
    re.DOTALL | re.MULTILINE,
)
_IN_STRING = re.compile(r"\\(.)|\{(\$[^{}\n]*)\}|(\$\w+(?:->\w+|\[\w+\])?)", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\n", "t": "\t", "\\": "\\", '"': '"', "$": "$"}


class Node(NamedTuple):
    kind: str  # One of the four above, or the bracket that opens `items`.
    text: str = ""
    items: Sequence[Node] = ()

    def says(self, *words: str) -> bool:
        return self.kind in (NAME, OPERATOR) and self.text.lower() in words


Code = Sequence[Node]
END = Node(OPERATOR, ";")


class Function(NamedTuple):
    parameters: Sequence[str]
    body: Code


def at(code: Code, index: int) -> Node:
    return code[index] if 0 <= index < len(code) else END


def split(code: Code, separator: str) -> list[list[Node]]:
    parts: list[list[Node]] = [[]]
    for node in code:
        if node.kind == OPERATOR and node.text == separator:
            parts.append([])
        else:
            parts[-1].append(node)
    return [part for part in parts if part]


def parameters(brackets: Node) -> list[str]:
    return [next((node.text for node in part if node.kind == VARIABLE), "") for part in split(brackets.items, ",")]


def parse(source: str, comments: list[str]) -> list[Node]:
    """Any text gives a tree: PHP itself will report a syntax error."""
    stack: list[tuple[str, list[Node]]] = [("", [])]
    for token in _TOKEN.finditer(source):
        kind, text, nodes = token.lastgroup, token[0], stack[-1][1]
        if kind == "comment":
            comments.append(text)
        elif kind == "single":
            nodes.append(Node(TEXT, re.sub(r"\\(['\\])", r"\1", token[kind])))
        elif kind in ("double", "heredoc"):
            nodes.append(Node(TEXT, token[kind]) if token["quote"] == "'" else _interpolated(token[kind]))
        elif kind in (NAME, VARIABLE):
            nodes.append(Node(kind, text))
        elif text in _CLOSERS and len(stack) < _DEEPEST:
            stack.append((_CLOSERS[text], []))
            nodes.append(Node(text, "", stack[-1][1]))
        elif text == stack[-1][0]:
            stack.pop()
        elif kind != "gap":
            nodes.append(Node(OPERATOR, text))
    return stack[0][1]


def _interpolated(text: str) -> Node:
    """As the concatenation that it stands for."""
    nodes, literal, position, dot = [], "", 0, Node(OPERATOR, ".")
    for found in _IN_STRING.finditer(text):
        literal, position = literal + text[position : found.start()], found.end()
        if found[1]:
            literal += _ESCAPES.get(found[1], found[0])
        else:
            nodes += [Node(TEXT, literal), dot, Node("(", "", parse(found[2] or found[3], [])), dot]
            literal = ""
    return Node("(", "", [*nodes, Node(TEXT, literal + text[position:])])


class PhpFile:
    """Read as one class, as a migration or an autoloaded file is."""

    def __init__(self, path: str, source: str) -> None:
        self.path, self.namespace = path, ""
        self.comments: list[str] = []
        self.imports: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self.members: dict[str, Code] = {}  # Constants, and the properties that have a default.
        self.bases: list[str] = []  # Its traits and its parent.
        self._declare(parse(f"?>{source}", self.comments), is_top=True)

    def full_name(self, name: str) -> str:
        first, slash, rest = name.partition("\\")
        if not first:
            return rest
        return self.imports.get(first.lower(), f"{self.namespace}\\{first}".lstrip("\\")) + slash + rest

    def _declare(self, code: Code, is_top: bool) -> None:
        for index, node in enumerate(code):
            before, following = at(code, index - 1), at(code, index + 1)
            if node.items:
                self._declare(
                    node.items, is_top and (before.says("namespace") or at(code, index - 2).says("namespace"))
                )
            elif node.says("=") and _is_member(code, index):
                self.members[before.text.lstrip("$")] = _statement(code, index + 1)
            elif before.says("->", "?->", "::") or following.kind != NAME:
                continue
            elif node.says("namespace"):
                self.namespace = following.text
            elif node.says("use") and is_top:
                self._import("", _statement(code, index + 1))
            elif node.says("use"):
                self.bases[:0] = [each.text for each in _statement(code, index + 1) if each.kind == NAME]
            elif node.says("extends"):
                self.bases.append(following.text)
            elif node.says("function") and at(code, index + 2).kind == "(":
                body = next((each.items for each in _statement(code, index) if each.kind == "{"), None)
                if body is not None:
                    self.functions.setdefault(following.text.lower(), Function(parameters(code[index + 2]), body))

    def _import(self, prefix: str, code: Code) -> None:
        for part in split(code, ","):
            name = prefix + part[0].text.lstrip("\\")
            if part[-1].kind == "{":
                self._import(name, part[-1].items)
            else:
                self.imports[part[-1].text.rpartition("\\")[2].lower()] = name


def _statement(code: Code, start: int) -> Code:
    return code[start : next((index for index in range(start, len(code)) if code[index] == END), None)]


def _is_member(code: Code, equals: int) -> bool:
    """Between the modifier and the name there may be a type."""
    for index in range(equals - 2, max(equals - 8, -1), -1):
        if code[index].says("const", "public", "protected", "private", "var"):
            return True
        if not (code[index].kind == NAME or code[index].says("?", "|")):
            break
    return False
