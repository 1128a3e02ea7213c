"""Tasks that take several words as one argument.

Invoke reads the word after such an argument as the next task, so that `run echo down` would take the site down.
A task is not told what follows it, so it reads the command line itself, while Invoke parses it and nothing has run.
"""

import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from invoke.parser.argument import Argument
from invoke.parser.context import ParserContext
from invoke.parser.parser import Parser
from invoke.tasks import Task

from deployer.protocol.failure import Failure

# Those of Invoke's own flags that may follow the words. It would swallow any other, such as the -p of `run make -p`.
CORE_FLAGS = (("dry", "R"), ("help", "h"))


class _Phrase(Argument):
    check: Callable[[str], None]

    def set_value(self, value: Any, cast: bool = True) -> None:
        self.check(value)
        super().set_value(value, cast)


class PhraseTask(Task[Any]):
    phrases: Sequence[str]  # The names of the arguments that hold words.
    refuse: Callable[[Failure], NoReturn]

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        arguments = super().get_arguments(ignore_unknown_help)
        return [self._watched(each) if each.name in self.phrases else each for each in arguments]

    def plain_arguments(self) -> list[Argument]:
        return super().get_arguments()

    def is_named(self, word: str) -> bool:
        return word.rpartition(".")[2].replace("_", "-") == self.name

    def _watched(self, plain: Argument) -> Argument:
        watched = _Phrase(names=plain.names, help=plain.help, positional=plain.positional, attr_name=plain.attr_name)
        # Not the bound method: Invoke makes deep copies of its arguments.
        watched.check = lambda phrase: self._check(phrase)
        return watched

    def _check(self, phrase: str) -> None:
        if any(phrase in (f"--{long}", f"-{short}") for long, short in CORE_FLAGS):
            fix = f"Give `{self.name}` its words first, in quotes, or write `invoke {phrase} {self.name}`."
            self.refuse(Failure(f"`{self.name}` would take {phrase} for its words. Nothing was run.", fix))
        if strays := self._strays(phrase):
            meant = shlex.quote(" ".join([phrase, *(word for word in strays if word != "--")]))
            fix = f"Put the words in quotes, as in {meant}. To run another task afterwards, use a second command."
            self.refuse(Failure(f"`{self.name}` has words left over: {shlex.join(strays)}. Nothing was run.", fix))

    def _strays(self, phrase: str) -> list[str]:
        """What Invoke would not give to this task."""
        words = sys.argv[1:]
        end = words.index("--") if "--" in words else len(words)
        named = [at + 1 for at in range(end) if self.is_named(words[at])]
        renamed = [at for at in range(end) if words[at] == phrase]
        for start in named or renamed:
            core = ParserContext(args=[Argument(names=names, kind=bool) for names in CORE_FLAGS])
            own = ParserContext("\0", args=self.plain_arguments())  # No word can name it a second time.
            parsed = Parser([own], core, ignore_unknown=True).parse_argv(["\0", *words[start:end]])
            if phrase in parsed[-1].as_kwargs.values():
                return [*parsed.unparsed, *words[end:]]
        return []
