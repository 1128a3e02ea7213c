"""The requests that run the user's own command in the live release. Its output comes as events."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Request


@dataclass
class Exit:
    release: str
    code: int


@dataclass
class Screen:
    columns: int
    rows: int
    term: str


@dataclass
class RunArtisan(Request[Exit]):
    words: list[str]
    screen: Screen | None = None  # With one, it may ask questions, and its output comes through the link's pipe.
    is_change = True


@dataclass
class RunScript(Request[Exit]):
    script: str
    is_change = True
