"""Tasks that take the rest of the command line, as in `artisan migrate --force`.

Invoke gives each word that is none of a task's flags to a positional argument that still has no value. Ours has none
until the last word has come, so Invoke never takes one of them for a task. It cuts up what looks like flags, so the
words themselves are read from the command line.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from invoke.exceptions import ParseError
from invoke.parser.argument import Argument
from invoke.parser.context import ParserContext
from invoke.parser.parser import Parser

from deployer.protocol.failure import Failure
from deployer.tasks.phrases import CORE_FLAGS, PhraseTask

_CORE = [flag for long, short in CORE_FLAGS for flag in (f"--{long}", f"-{short}")]


@dataclass
class Words:
    each: list[str]


def words_of(given: Words | str) -> list[str]:
    """A task that calls another gives it text."""
    return given.each if isinstance(given, Words) else [given]


class _Rest(Argument):
    read: Callable[[tuple[str, ...]], Words | None]
    pieces: tuple[str, ...] = ()

    @property
    def value(self) -> Any:
        return self.read(self.pieces)

    @value.setter
    def value(self, piece: str) -> None:
        self.raw_value, self.pieces = piece, (*self.pieces, piece)


class WordsTask(PhraseTask):
    def _watched(self, plain: Argument) -> Argument:
        # Invoke asks for the value again and again.
        return self._rest(plain, cache(lambda pieces: self._read(pieces)))

    def _rest(self, plain: Argument, read: Callable[[tuple[str, ...]], Words | None]) -> _Rest:
        rest = _Rest(names=plain.names, help=plain.help, positional=True, attr_name=plain.attr_name)
        rest.read = read
        return rest

    def _read(self, pieces: Sequence[str]) -> Words | None:
        """The words, once Invoke has handed over all their pieces."""
        line = sys.argv[1:]
        end = line.index("--") if "--" in line else len(line)
        # The user may have renamed the task, so any word can be its name. The earliest that fits leaves no word over.
        names = [at for at in range(end) if not line[at].startswith("-")]
        for start in [at + 1 for at in names if pieces or (at == names[0] and self.is_named(line[at]))]:
            expected = self._pieces(line[start:end])
            if expected[: len(pieces)] != list(pieces):
                continue
            # Invoke must see its own flags: --dry also holds for the tasks before this one.
            count = next((at for at, piece in enumerate(expected) if piece in _CORE), len(expected))
            if len(pieces) > count or any(piece not in _CORE for piece in expected[count:]):
                flag = expected[count]
                fix = f"Put {flag} last, or write `invoke {flag} {self.name}`. If it is one of the words, put -- first."
                self.refuse(Failure(f"`{self.name}` has {flag} among its words. Nothing was run.", fix))
            return Words([*self._words(line[start:end]), *line[end + 1 :]]) if len(pieces) >= count else None
        return Words(list(pieces)) if pieces else None  # Invoke was given a command line other than the process's.

    def _pieces(self, line: Sequence[str]) -> list[str]:
        """What Invoke hands to an argument that never has enough."""
        seen: list[str] = []

        def note(pieces: Sequence[str]) -> None:
            seen[:] = pieces or seen

        arguments = [self._rest(each, note) if each.name in self.phrases else each for each in self.plain_arguments()]
        with suppress(ParseError):
            Parser([ParserContext("\0", args=arguments)], ParserContext()).parse_argv(["\0", *line])
        return seen

    def _words(self, line: Sequence[str]) -> Iterator[str]:
        flags, rest = ParserContext(args=self.plain_arguments()).flags, iter(line)
        for word in rest:
            flag, has_value, value = word.partition("=")
            if flag not in flags:
                yield from [word] * (word not in _CORE)
            elif flags[flag].takes_value:
                value = value if has_value else next(rest, "")
                yield from [value] * (flags[flag].name in self.phrases)
            elif has_value:
                fix = f"If it is one of the words, write `-- {word}` at the end."
                self.refuse(Failure(f"Our own {flag} takes no value. Nothing was run.", fix))
