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
    text: str | None = field(repr=False)  # None undoes the last push.
    checked: dict[str, str]  # The hash of each host's file, as the client compared it.
    force: bool
    file_only: bool
    options: Options
    is_joint = True
