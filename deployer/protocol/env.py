"""The requests about the site's `.env`. A file travels in hex, since it need not be text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Union

from .calls import Request
from .releasing import Options, RunResult


@dataclass(repr=False)
class EnvFiles:
    content: str | None
    previous: str = ""  # The file that the last push replaced.
    is_edited: bool = False  # Since that push.
    unpushed: list[str] = field(default_factory=list)  # The names that differ from the last blind push.

    @property
    def data(self) -> bytes:
        return bytes.fromhex(self.content or "")

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass
class ReadEnv(Request[EnvFiles]):
    with_previous: bool = False


@dataclass
class ViteVariables:
    current: str | None
    variables: dict[str, str]


@dataclass
class ReadViteVariables(Request[ViteVariables]):
    """Vite bakes them into the assets, so they are public."""


@dataclass
class EnvWritten:
    """The file takes effect with the next deploy."""

    written: str
    backup: str | None
    current: str | None


@dataclass
class PushEnv(Request[Union[RunResult, EnvWritten]]):
    # A whole file, or edits of each host's own, in which None removes. Neither undoes the last push.
    text: str | dict[str, str | None] | None = field(repr=False)
    force: bool
    file_only: bool
    options: Options
    checked: dict[str, str] = field(default_factory=dict)  # The hash of each host's file, as the client compared it.
    blind: list[str] = field(default_factory=list)  # The hosts whose file this machine has never pulled or pushed.
    is_joint = True
