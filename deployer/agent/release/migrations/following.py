"""Following PHP code without running it: every branch is taken, and a value is the texts that it may be."""

from __future__ import annotations

import posixpath
import re
from typing import Callable, NamedTuple, Sequence

from .changes import UNKNOWN
from .syntax import NAME, OPERATOR, TEXT, VARIABLE, Code, Function, Node, PhpFile, at, parameters, split

_MOST_TEXTS = 200
_DEEPEST = 12
_MOST_CALLS = 2000
_DIRECTORIES = {"base_path": ".", "database_path": "database", "resource_path": "resources", "app_path": "app"}
_DIRECTORIES["storage_path"] = "storage"
_PASSED_THROUGH = ("collect", "trim", "realpath", "array_filter", "array_map", "array_merge", "explode", "array", "tap")


class Instance(NamedTuple):
    files: Sequence[PhpFile]  # Its own, then those of its traits and parents.
    fields: dict[str, Value]


class Value(NamedTuple):
    texts: tuple[str, ...] = (UNKNOWN,)  # Of an array, those of all its elements.
    keys: tuple[str, ...] = (UNKNOWN,)
    class_name: str = ""
    instance: Instance | None = None
    closure: tuple[Function, Scope] | None = None
    meaning: object = None  # Whatever a subclass of Follower takes it for.


class Scope:
    def __init__(self, file: PhpFile, instance: Instance, variables: dict[str, Value]) -> None:
        self.file, self.instance, self.variables = file, instance, variables
        self.unread: set[str] = set()
        self.returned: list[Value] = []


def either(values: Sequence[Value]) -> Value:
    if not values:
        return Value()
    return values[-1]._replace(texts=tuple(dict.fromkeys(text for value in values for text in value.texts)))


def _joined(left: Value, right: Value) -> Value:
    texts = [one + other for one in left.texts for other in right.texts]
    return Value((*texts[:_MOST_TEXTS], *([UNKNOWN] if len(texts) > _MOST_TEXTS else [])))


class Follower:
    """`read` gives a file of the app by its path, and `locate` the paths at which a class may be."""

    def __init__(self, read: Callable[[str], str | None], locate: Callable[[str], Sequence[str]]) -> None:
        self._read, self._locate = read, locate
        self._files: dict[str, PhpFile | None] = {}
        self._running: list[int] = []
        self._calls = 0
        self.has_given_up = False
        self.words: list[str] = []  # Its strings.
        self.properties: list[str] = []

    def call_unknown(self, receiver: Value, method: str, arguments: Sequence[Value], scope: Scope) -> Value:
        """A method or function whose code is not the app's."""
        for argument in arguments:  # As each() and foreach would.
            self.call_closure(argument, [Value(receiver.texts), Value(receiver.keys)])
        return Value(receiver.texts if not receiver.class_name else (UNKNOWN,), receiver.keys)

    def file_contents(self, paths: Value) -> Value:
        texts = [None if UNKNOWN in path else self._read(posixpath.normpath(path)) for path in paths.texts]
        return Value(tuple(UNKNOWN if text is None else text for text in texts))

    def instance_of(self, file: PhpFile) -> Instance:
        files = [file]
        for each in files:
            bases = (self._class(each.full_name(base)) for base in each.bases)
            files += [base for base in bases if base and base not in files]
        return Instance(files, {})

    def call_own(self, instance: Instance, method: str, arguments: Sequence[Value]) -> Value | None:
        """None when the app's code has no such method."""
        for file in instance.files:
            if method in file.functions:
                return self._run(file.functions[method], Scope(file, instance, {}), arguments)
        return None

    def call_closure(self, value: Value, arguments: Sequence[Value]) -> Value:
        if not value.closure:
            return Value()
        function, outer = value.closure
        return self._run(function, Scope(outer.file, outer.instance, dict(outer.variables)), arguments)

    def member(self, instance: Instance | None, name: str) -> Value:
        if instance and name not in instance.fields:
            instance.fields[name] = Value()
            for file in [file for file in instance.files if name in file.members][:1]:
                instance.fields[name] = self._expression(file.members[name], Scope(file, instance, {}))
        return instance.fields[name] if instance else Value()

    def _class(self, name: str) -> PhpFile | None:
        if name not in self._files:
            found = ((path, self._read(path)) for path in self._locate(name))
            self._files[name] = next((PhpFile(path, source) for path, source in found if source), None)
        return self._files[name]

    def _named(self, name: str) -> Value:
        file = self._class(name)
        return Value((name,), class_name=name, instance=self.instance_of(file) if file else None)

    def _run(self, function: Function, scope: Scope, arguments: Sequence[Value]) -> Value:
        self._calls += 1
        if id(function.body) in self._running:
            return Value()
        if len(self._running) > _DEEPEST or self._calls > _MOST_CALLS:
            self.has_given_up = True
            return Value()
        scope.variables.update(dict.fromkeys(function.parameters, Value()))
        scope.variables.update(zip(function.parameters, arguments))
        self._running.append(id(function.body))
        self._block(function.body, scope)
        self._running.pop()
        return either(scope.returned)

    def _block(self, code: Code, scope: Scope) -> None:
        for statement in split(code, ";"):
            self._expression(statement, scope)

    def _expression(self, code: Code, scope: Scope) -> Value:
        """Also whole statements: a keyword is read as one more operand."""
        choices: list[Value] = []
        index, is_joining = 0, False
        while index < len(code):
            node = code[index]
            if node.says("return"):
                scope.returned.append(self._expression(code[index + 1 :], scope))
                break
            if node.kind == OPERATOR:
                choices = [] if node.text == "?" and not at(code, index + 1).says(":") else choices
                index, is_joining = index + 1, node.text == "."
                continue
            start = index
            value, index = self._chain(code, index, scope)
            if at(code, index).says("=", ".="):
                return self._assign(code[start : index + 1], value, self._expression(code[index + 1 :], scope), scope)
            choices.append(_joined(choices.pop(), value) if is_joining and choices else value)
            is_joining = False
        return either(choices)

    def _assign(self, target: Code, old: Value, new: Value, scope: Scope) -> Value:
        name = target[0].text
        if name == "$this" and len(target) == 4:
            scope.instance.fields[target[2].text] = new
        elif target[-1].text == ".=" and len(target) == 2:
            scope.variables[name] = _joined(old, new)
        elif at(target, 1).kind == "[":
            scope.variables[name] = either([old, new])
        elif len(target) == 2:
            # Two assignments with no use between them are two branches.
            scope.variables[name] = either([old, new]) if name in scope.unread else new
            scope.unread.add(name)
        return new

    def _chain(self, code: Code, index: int, scope: Scope) -> tuple[Value, int]:
        value, index = self._operand(code, index, scope)
        while True:
            node, name = at(code, index), at(code, index + 1).text
            if node.kind == "[":
                self._expression(node.items, scope)
                index += 1
            elif node.kind == "(" and value.closure:
                value, index = self.call_closure(value, self._arguments(node, scope)), index + 1
            elif not node.says("->", "?->", "::"):
                return value, index
            elif at(code, index + 2).kind == "(":
                arguments = self._arguments(code[index + 2], scope)
                own = value.instance and self.call_own(value.instance, name.lower(), arguments)
                value, index = own or self.call_unknown(value, name.lower(), arguments, scope), index + 3
            else:
                self.properties.append(name)
                value, index = value if name == "class" else self.member(value.instance, name.lstrip("$")), index + 2

    def _arguments(self, brackets: Node, scope: Scope) -> list[Value]:
        parts = split(brackets.items, ",")
        return [self._expression(part[2:] if at(part, 1).says(":") else part, scope) for part in parts]

    def _operand(self, code: Code, index: int, scope: Scope) -> tuple[Value, int]:
        node, following = code[index], at(code, index + 1)
        if node.kind == TEXT:
            self.words.append(node.text)
            return Value((node.text,)), index + 1
        if node.text == "$this" or (node.says("self", "static") and following.says("::")):
            return Value(instance=scope.instance), index + 1
        if node.says("parent"):
            bases = [file for file in scope.instance.files if file is not scope.file]
            return Value(instance=scope.instance._replace(files=bases)), index + 1
        if node.kind == VARIABLE:
            if not following.says("="):
                scope.unread.discard(node.text)
            return scope.variables.get(node.text, Value()), index + 1
        if node.kind == "[":
            return self._array(node, scope), index + 1
        if node.kind == "(":
            return self._expression(node.items, scope), index + 1
        if node.kind == "{":
            self._block(node.items, scope)
            return Value(), index + 1
        if node.says("function", "fn"):
            return self._closure(code, index, scope)
        if node.says("static"):
            return self._operand(code, index + 1, scope) if following.kind == NAME else (Value(), index + 1)
        if node.says("new") and following.kind == NAME:
            has_arguments = at(code, index + 2).kind == "("
            arguments = self._arguments(code[index + 2], scope) if has_arguments else []
            return self._new(scope.file.full_name(following.text), arguments), index + 2 + has_arguments
        if node.says("match") and at(code, index + 2).kind == "{":
            return self._array(code[index + 2], scope), index + 3
        if node.says("foreach") and following.kind == "(":
            self._foreach(following.items, scope)
            return Value(), index + 2
        if following.says("::"):
            return self._named(scope.file.full_name(node.text)), index + 1
        if following.kind == "(" and node.says("array"):
            return self._array(following, scope), index + 2
        if following.kind == "(":
            return self._function(node.text.lower().lstrip("\\"), self._arguments(following, scope), scope), index + 2
        if node.says("__dir__"):
            return Value((posixpath.dirname(scope.file.path),)), index + 1
        return Value((node.text.lower() if node.says("true", "false", "null") else UNKNOWN,)), index + 1

    def _array(self, brackets: Node, scope: Scope) -> Value:
        keys, values = [], []
        for element in split(brackets.items, ","):
            arrow = next((index for index, node in enumerate(element) if node.says("=>", "fn")), -1)
            arrow = arrow if at(element, arrow).says("=>") else -1
            keys.append(self._expression(element[: max(arrow, 0)], scope))
            values.append(self._expression(element[arrow + 1 :], scope))
        return either(values)._replace(keys=either(keys).texts) if values else Value((), ())

    def _foreach(self, code: Code, scope: Scope) -> None:
        middle = next((index for index, node in enumerate(code) if node.says("as")), len(code))
        array = self._expression(code[:middle], scope)
        names = [node.text for node in code[middle:] if node.kind == VARIABLE]
        scope.variables.update(
            zip(reversed(names), [array._replace(texts=array.texts or (UNKNOWN,)), Value(array.keys)])
        )

    def _closure(self, code: Code, index: int, scope: Scope) -> tuple[Value, int]:
        end = next((each for each in range(index, len(code)) if code[each].kind == "{" or code[each].says("=>")), None)
        if end is None or at(code, index + 1).kind != "(":  # A declaration, which counts when it is called.
            return Value(), (end or index) + 1
        is_short = code[index].says("fn")
        body = [Node(NAME, "return"), *code[end + 1 :]] if is_short else code[end].items
        return Value(closure=(Function(parameters(code[index + 1]), body), scope)), len(code) if is_short else end + 1

    def _new(self, name: str, arguments: Sequence[Value]) -> Value:
        made = self._named(name)
        if made.instance:
            self.call_own(made.instance, "__construct", arguments)
        return made

    def _function(self, name: str, arguments: Sequence[Value], scope: Scope) -> Value:
        first = arguments[0] if arguments else Value(("",))
        if name in _DIRECTORIES:
            return _joined(Value((f"{_DIRECTORIES[name]}/",)), first)
        if name == "dirname":
            return Value(tuple(map(posixpath.dirname, first.texts)))
        if name == "file_get_contents":
            return self.file_contents(first)
        if name in ("app", "resolve") and first.class_name:
            return first
        if name == "sprintf" and len(first.texts) == 1:
            start, *rest = re.split(r"%[sd]", first.texts[0])
            text = Value((start,))
            for part, argument in zip(rest, [*arguments[1:], *[Value()] * len(rest)]):
                text = _joined(_joined(text, argument), Value((part,)))
            return text
        if name in scope.file.functions and name not in ("up", "down"):
            return self._run(scope.file.functions[name], Scope(scope.file, scope.instance, {}), arguments)
        given = either([argument for argument in arguments if not argument.closure])
        answer = self.call_unknown(
            given._replace(meaning=None, instance=None, class_name=""), f"{name}()", arguments, scope
        )
        return answer if name in _PASSED_THROUGH else Value()
